"""Convolutions: `conv2d` with its three algorithms, `deform_conv2d`, and their gradients.

Most ops make one call into a backend, but a convolution makes several. Both backends cut the result
into the same blocks and give the same matrix products to BLAS, so that logic is written once, here:
``blocked_matmul.py``, and ``direct.py``, ``gemm.py`` and ``winograd.py`` for the algorithms. The
backends supply the stages: `copy_images`, `unfold` (im2col), `fold` (col2im), the Winograd
transforms, the deformable columns and the direct kernels. ``_core/staging.py`` makes channels-last
copies where they are needed, and a `Window` can be shifted to any block, so kernels know nothing of
blocks. Only the CPU has `deform_conv2d_fused` and `winograd_fused`, which do without BLAS.

On both backends, the "direct" input gradient is one convolution of stride 1 for each phase of the
stride. A phase is a set of input pixels that lie whole strides apart.

CPU
---
"direct"
    The kernel keeps the sums of 6 pixels by 16 output channels in registers, or by 64 with AVX-512.
    It finds pixels and terms through tables of offsets, so a tile may span rows and images, and
    taps in the padding are skipped. Sums pass through a small buffer, from which they are written
    in any layout and dtype. The input is staged channels-last in blocks of up to 2 MB, unless a
    group has few channels. Planes with up to 8 outputs to a group are vectorised along their rows
    instead. For the weight's gradient, input channels take the place of pixels.
"direct", with depthwise filters
    Planes are filtered eight vectors of columns at a time, from padded rows that are de-interleaved
    by the stride. Channels-last or narrow images take a vector of channels by eight pixels at a
    time. Where neighbouring windows share taps, each is loaded once.
"gemm"
    Each block's windows are copied into columns, which BLAS multiplies by the filters.
"winograd"
    A task applies the input transform to about 3 MB of tiles, multiplies a few tiles by 16 filters
    at a time, and applies the output transform. It transforms the filters as it goes. When there
    are few tiles, the filters are also divided among the tasks. The weight's gradient uses BLAS.
`deform_conv2d`
    The kernel locates one sample, then streams that sample's channels into the columns. A forward
    with one group and a large enough result multiplies the columns in the same thread, with the
    direct kernel. For the input's gradient, a task owns up to 32 channels of one image.

GPU
---
"direct"
    A thread owns a pack of output channels in four rows of one column. The weight's gradient is
    summed within thread blocks, then across them.

    Launches: 2; for the input's gradient, 2 for each phase.
"gemm" and `deform_conv2d`
    In `unfold`, a thread copies the same tap and channels for eight pixels. In
    `deform_conv2d`, a few threads sample one tap, 16 bytes each. `fold` is a gather. The deformable
    input gradient is added with atomics, as `grid_sample`'s is: `deterministic` runs the kernel
    twice, to find each element's largest term and then to add integers on that scale.

    Launches: 1 and a matrix product for each block of the result; 1 to arrange the filters; and 1
    for each change of layout or addition of the bias.
"winograd"
    A thread transforms one channel of one tile in registers.

    Launches: 2 and a matrix product for each block and group; 1 for the filters; and changes of
    layout as for "gemm". The weight's gradient also uploads 1.3 KB.

An array of a dtype that a kernel does not read takes one more launch to cast it.
"""

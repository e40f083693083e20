"""Ops that take frames to a network's input.

``inputs.py`` turns every form of `input` into views with four axes, and ``shared.py`` is the path
from there to a backend. `resize`, `crop_and_resize` and `letterbox` are one separable kernel: each
result has a source image, a box in it, and a place in the output. A *window* is the taps that one
of its pixels reads along an axis. `warp` of a plain batch is the sampling family's kernel, and so
is the handling of label maps. `letterbox_matrix` has no kernel.

CPU
---
resize, crop_and_resize, letterbox
    A tile is eight rows of the result, by as many columns as keep its lines in the cache. The
    vertical pass reads contiguous runs of the image, whatever their layout or direction, and
    gathers pixels only if the layout has no runs. The eight lines are transposed, so that the
    horizontal pass is vectorised across the rows, with one scalar weight per tap. The results are
    transposed back and stored. A kernel is compiled for each dtype of input and for NV12; the mode,
    the layouts and the result's dtype are run-time arguments. Windows of over 8,192 taps take a
    slower kernel, which keeps no table of weights.
warp
    Consecutive results that read the same image share one call of the sampling kernel. NV12 has a
    kernel of its own, which gathers and converts each tap.
fit_matrix
    Closed forms in float64, on points that are first centred.

GPU
---
resize, crop_and_resize, letterbox
    A block owns a tile of 32 columns by 8 to 32 rows. Two of its warps compute the windows, in
    float64. If every window has at most four taps, a thread sums its pixel straight from the image.
    Otherwise a warp sums its row's window into shared memory, 128 pixels at a time, and each thread
    then sums its own window from there. A list's addresses and layouts are kernel arguments.
    Launches: 1 per 32 images of a list and per 65,535 results. Boxes on the host take 1 more for
    each 100 of them, and a list of boxes or integer boxes on the GPU take 1 more.
warp
    As in the sampling family, with the same table of frames.
    Launches: as for `resize`, and 1 more each for a batch of matrices and for indices on the host.
fit_matrix
    A thread owns one matrix. Launches: 1, and 1 more for points on the host.
"""

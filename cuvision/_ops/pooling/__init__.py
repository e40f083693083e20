"""Pooling: `max_pool2d`, `avg_pool2d` and their gradients, which all pass through ``shared.py``.

CPU
---
`max_pool2d`, `avg_pool2d`
    Planes are pooled a vector of columns at a time, from padded rows that are de-interleaved by the
    stride. Each window is reduced vertically first, and then horizontally. With `return_indices`,
    the kernel takes four rows of the result at once instead. Channels-last or narrow images are
    pooled a vector of channels at a time, in staged blocks. Wide windows take two passes there.
`max_pool2d_backward`, `avg_pool2d_backward`
    Max pooling recomputes the indices of the maxima, and scatters the gradient to those pixels.
    Average pooling gathers from the windows that cover each pixel. Where those are many, it sums
    them with the forward's two passes.

GPU
---
`max_pool2d`, `avg_pool2d`
    A thread owns a pack of channels of one result pixel. Up to 32 threads share a wide window.

    Launches: 1.
`max_pool2d_backward`, `avg_pool2d_backward`
    A thread owns a pack of channels of one input pixel, and gathers from the windows that cover it.

    Launches: 1 for the mean; 2 for the maximum, which first finds the indices again.

An array of a dtype that a kernel does not read takes one more launch to cast it.
"""

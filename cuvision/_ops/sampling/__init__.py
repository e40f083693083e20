"""Ops that interpolate images at given coordinates, and the grids that they take.

`grid_sample` and the frames family's `warp` differ only in where their coordinates come from, so
they share ``shared.py`` and each backend's ``resampling``. ``cpu/taps.py`` and ``taps.cuh`` turn
coordinates into taps (weighted pixels), and round at the same steps.

CPU
---
grid_sample, warp
    Vector code places the taps of a tile of 128 locations, and prefetches the pixels that will be
    sampled a few rows further on. With many channels, the taps are applied to vectors of up to 32
    channels, and planar input that is read densely is first transposed to channels-last, a
    cache-sized slab at a time. With few channels, a vector holds 16 locations, and one load reads
    a row of taps, a channels-last pixel, or two uint8 pixels. A vector whose taps all fall in the
    fill loads no pixels. If a matrix only scales and shifts, the x taps are placed once for all
    rows.
grid_sample_backward
    For the input, a task owns a band of pixels for up to 32 channels. A first pass finds the range
    of pixels that each tile can reach, and a task skips the tiles that miss its band. For the grid,
    gradient times pixel is summed over the channels for each tap, and the derivatives of the taps'
    weights are then applied once.
affine_grid
    A vector holds 16 locations. The backward sums fixed chunks of tiles, and then adds the chunks.
ms_deform_attn
    Vector code places the taps of all a query's samples, which are then applied to vectors of
    channels. For the value's gradient, a task owns up to 32 channels of one head of one image.

GPU
---
grid_sample, warp
    A thread places one location's taps, then applies them to each pack of channels, 16 bytes to a
    load if the input is channels-last. A warp of threads whose bilinear samples are all inside the
    image skips the padding logic. For a small result, the channels are split over blocks. Matrices
    that are on the GPU are inverted there first.
    Launches: 1 per 65,535 images, and 1 more for matrices on the GPU.
grid_sample_backward
    One kernel adds to the input's gradient with atomics, and another gathers the grid's gradient.
    With `deterministic`, the first kernel runs twice: to find each element's largest term, and then
    to add the terms in fixed point, scaled by that largest term.
    Launches: for the input, a memset and 1 (two memsets and 3 with `deterministic`), and 1 more to
    round a half-precision gradient; for the grid, 1.
affine_grid
    A thread owns one location at a time. The backward sums within blocks and then across them, in a
    fixed order.
    Launches: 1, and 2 for the backward.
ms_deform_attn
    A few threads own one head of one query, and each takes 16 bytes of its channels. The value's
    gradient is added with atomics, as `grid_sample`'s input gradient is. Another kernel gathers the
    gradients of the locations and the weights.
    Launches: 1. For the backward, the same as `grid_sample_backward`.
"""

"""Ops that pool regions of interest to one size: RoIAlign, RoIPool and their variants.

The six ops differ only in which pixels a bin reads and how it combines them. So they all pass
through ``shared.py`` to each backend's ``roi_forward`` and ``roi_backward``. The geometry is
written once per backend, and rounds at the same steps on both: ``cpu/roi_taps.py`` matches
``roi_taps.cuh``, and ``cpu/roi_rotated.py`` matches ``bin_pixels.cuh``.

CPU
---
Forward
    A region's samples are merged into taps (weighted pixels), once per axis. The taps are then
    applied to vectors of up to 32 channels. Planar input that is read densely is first transposed
    to channels-last, a cache-sized slab at a time. A rotated region has no table of taps: each
    sample is placed as it is read.
Backward
    A task owns a band of rows of one image, for up to 32 channels. It adds the regions into a
    channels-last slab in a fixed order, and writes out only the pixels that they touched.

GPU
---
Forward
    A block picks its region's pyramid level and merges the region's taps in shared memory. Its
    threads then apply the taps to packs of channels, 16 bytes to a load if the input is
    channels-last.
    Launches: 1, and 1 per 64 images to join a list of boxes.
Backward
    For upright RoIAlign, a block sorts a region's taps by pixel. A thread then sums the bins that
    read one pixel, and makes one atomic add. For the other ops, and past 256 taps along an axis, a
    thread adds one bin's gradient to that bin's pixels. With `deterministic`, a thread owns a
    square window of the gradient and goes through the regions in order.
    Launches: a memset and 1 for each level (2 for a deterministic `roi_pool`), and 1 more to round
    a half-precision gradient.
"""

"""Ops on segmentation masks.

CPU
---
`masks_to_boxes`
    The masks are divided among the threads. Each row is compared with zero a vector at a time, and
    the lowest and highest set bits of the comparison extend the box. Column-major masks are read by
    columns. There is no workspace.

GPU
---
`masks_to_boxes`
    Each block reads a part of one mask, 16 bytes at a time where the layout allows, and the blocks
    merge their extents with atomics. A second kernel turns the extents into boxes. 2 launches,
    after a memset. The workspace is 16 bytes a mask.
"""

"""Ops on segmentation masks.

`paste_masks` and `prototype_masks` are one kernel on each backend: both stretch a small map over a
box, and threshold it. `mask_iou` and `rle_encode` first pack the pixels into bits, so that they
read the masks once. The host spells the runs as text on either backend, since strings live there.

CPU
---
`paste_masks`, `prototype_masks`
    The result starts as zeros, whose pages are touched only inside the boxes. The masks are divided
    among the threads. Each row of a map is summed and stretched once, and a row of the result is a
    blend of two of those. The workspace is one row of a map for each task.
`mask_iou`
    Each pair counts the shared bits of the words where both masks have any. The workspace is the
    bits.
`rle_encode`
    A task packs a few million pixels, finds the bits that differ from the row above, and orders
    them by a counting sort of their columns. The workspace is 8 bytes for each run of those masks.
`masks_to_boxes`
    The masks are divided among the threads. Each row is compared with zero a vector at a time, and
    the lowest and highest set bits of the comparison extend the box. Column-major masks are read by
    columns. There is no workspace.

GPU
---
`paste_masks`, `prototype_masks`
    A few blocks share each mask's box, a tile at a time. They sum the tile's part of the map into
    shared memory, and sample that. 1 launch after a memset, and no workspace.
`mask_iou`
    1 launch packs each set, and in 1 more a block counts 4 × 4 pairs. The workspace is the bits.
`rle_encode`
    After packing, a thread counts the changes in one column. CuPy's prefix sum and a sync give the
    size of their list, which a second pass fills and a second sync fetches.
`masks_to_boxes`
    Each block reads a part of one mask, 16 bytes at a time where the layout allows, and the blocks
    merge their extents with atomics. A second kernel turns the extents into boxes. 2 launches,
    after a memset. The workspace is 16 bytes a mask.
"""

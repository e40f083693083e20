"""Box geometry: areas, format conversion, clipping, filtering, IoU, deltas and transforms.

`any_format` gives every IoU and NMS kernel one interface to the six formats. The intersection of
two rotated boxes is the area inside the larger box's outline, once that outline is clamped into the
smaller box. That is a sum of four integrals, with no sorting of points and no special case for
edges that coincide. ``raw_kernels/boxes/rotated.cuh`` explains it, and ``gaussians.cuh`` ProbIoU.

The geometry (`axis_aligned`, `rotated`, `quads`, `gaussians`, `any_format`, `penalised_iou` and
`overlap_gradients`) is written once for each backend, in twins that round at the same steps. Exact
integer areas and conversions are array code, which both backends share.

`box_iou_backward` makes a pass for each set of boxes whose gradient is wanted, so it needs no
atomics. Each pass writes a partial sum for each tile of the other set, and those are added after.
``overlap_gradients.cuh`` has the derivatives.

CPU
---
`box_iou`, and the generalised, distance and complete IoU
    The result is cut into tiles of 128 × 512 pairs. A tile's boxes are decoded onto the stack, and
    each row's box is compared with 16 columns at a time. Rotated pairs whose bounding boxes
    intersect are packed into full vectors before their exact overlap is computed. No workspace.
`box_iou_backward`
    Eight boxes, one in each lane, meet each box of a tile of 512 others. Vectors in which no pair
    intersects are skipped. The workspace is a gradient for each tile.
`transform_boxes`, `transform_points`, `encode_boxes`, `decode_boxes`
    Eight boxes or points at a time, one in each lane. The workspace is the prepared matrices.
`box_area`, `box_convert`, `clip_boxes_to_image`, `remove_small_boxes`
    One pass over the boxes. Rotated boxes are converted eight at a time. No workspace.

GPU
---
An input whose dtype the kernel does not read takes one more launch, and a copy, to cast it.

`box_iou`, and the generalised, distance and complete IoU
    A block holds a tile's row boxes in shared memory, and a thread owns one column. With `paired`,
    a thread owns one pair. 1 launch per 65,535 images, or 1 in all with `paired`. No workspace.
`box_iou_backward`
    A block holds a tile of 256 other boxes in shared memory, and up to eight threads share a box.
    With `paired`, a thread owns one pair. 1 launch for each set, and CuPy's sum if there are
    several tiles. The workspace is a gradient for each tile.
`transform_boxes`, `transform_points`
    A thread owns one box or point. 1 launch, and 1 more for each table of matrices or sizes, though
    a single one on the host is passed by value. The workspace is those tables. Between rotated
    rectangles and corners, `box_convert` runs first.
`box_area`, `box_convert`, `clip_boxes_to_image`, `encode_boxes`, `decode_boxes`
    A thread owns one box. 1 launch and no workspace.
`remove_small_boxes`
    A thread flags one box, in a workspace of 1 byte a box. 1 launch, then CuPy's `flatnonzero`.
"""

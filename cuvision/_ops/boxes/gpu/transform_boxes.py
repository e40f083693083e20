"""Launches ``transform_boxes.cu``."""

from cuvision._core.dtypes import Array, compute_dtype_for
from cuvision._core.matrices import MatrixTransform
from cuvision._gpu.loader import MAX_BLOCKS_X, capped_grid, ceil_div, load_kernel
from cuvision._gpu.matrices import describe_matrices
from cuvision._gpu.sources import constant
from cuvision._ops.boxes.gpu.box_layout import box_layout, box_options

_THREADS = constant("boxes/transform_boxes", "THREADS")


def transform_boxes(boxes: Array, mapping: MatrixTransform, box_format: int, out: Array) -> None:
    """Fill [B, N, K] `out`. Either the boxes or the matrices may have a batch of 1."""
    per_image, count = out.shape[1], len(out) * out.shape[1]
    matrices = describe_matrices(mapping, compute_dtype_for(out.dtype), out)
    launch = load_kernel("boxes/transform_boxes", **box_options(boxes))
    for first in range(0, count, MAX_BLOCKS_X * _THREADS):
        launch(
            capped_grid(ceil_div(count - first, _THREADS)), (_THREADS,),
            boxes, box_layout(boxes, box_format), first, count, per_image, *matrices, out,
        )  # fmt: skip

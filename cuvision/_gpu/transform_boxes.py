"""Launches ``transform_boxes.cu``."""

from cuvision._core.dtypes import Array, compute_dtype
from cuvision._core.matrices import Mapping
from cuvision._gpu.boxes import box_layout, shape_options
from cuvision._gpu.loader import MOST_BLOCKS_X, blocks_for, capped_grid, load_kernel
from cuvision._gpu.matrices import describe_matrices
from cuvision._gpu.sources import constant

_THREADS = constant("transform_boxes", "THREADS")


def transform_boxes(boxes: Array, mapping: Mapping, box_format: int, out: Array) -> None:
    """Fill [B, N, K] `out`. Either the boxes or the matrices may have a batch of 1."""
    per_image, count = out.shape[1], len(out) * out.shape[1]
    matrices = describe_matrices(mapping, compute_dtype(out.dtype), out)
    launch = load_kernel("transform_boxes", "transform_boxes", **shape_options(boxes))
    for first in range(0, count, MOST_BLOCKS_X * _THREADS):
        launch(
            capped_grid(blocks_for(count - first, _THREADS)), (_THREADS,),
            boxes, box_layout(boxes, box_format), first, count, per_image, *matrices, out,
        )  # fmt: skip

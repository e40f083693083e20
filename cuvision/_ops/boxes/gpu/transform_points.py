"""Launches ``transform_points.cu``."""

from cuvision._core.dtypes import Array
from cuvision._core.matrices import MatrixTransform
from cuvision._gpu.loader import MAX_BLOCKS_X, capped_grid, ceil_div, load_kernel, type_name
from cuvision._gpu.matrices import describe_matrices
from cuvision._gpu.sources import constant
from cuvision._ops.boxes.formats import XYXY
from cuvision._ops.boxes.gpu.box_layout import box_layout

_SOURCE = "boxes/transform_points"
_THREADS = constant(_SOURCE, "THREADS")


def transform_points(points: Array, mapping: MatrixTransform, out: Array) -> None:
    """Fill [B, N, K] `out`. Either the points or the matrices may have a batch of 1."""
    batch, per_image, width = out.shape
    count, matrices = batch * per_image, describe_matrices(mapping, out.dtype, out)
    for first in range(0, count, MAX_BLOCKS_X * _THREADS):
        load_kernel(_SOURCE, BOX=type_name(points.dtype))(
            capped_grid(ceil_div(count - first, _THREADS)), (_THREADS,),
            points, box_layout(points, XYXY), first, count, per_image, width, *matrices, out,
        )  # fmt: skip

"""Launches ``stretch_masks.cu``."""

import math
from typing import NamedTuple

from cuvision._core.devices import as_readable
from cuvision._core.dtypes import UINT8, Array, compute_dtype_for, storage_of
from cuvision._gpu.loader import MAX_BLOCKS_X, ceil_div, element_strides, load_kernel, type_name
from cuvision._gpu.matrices import Matrices, describe_matrices
from cuvision._gpu.sources import constant
from cuvision._ops.masks.params import Stretch

_SOURCE = "masks/stretch_masks"
_THREADS, _TILE_ROWS, _TILE_COLUMNS = (
    constant(_SOURCE, name) for name in ("THREADS", "TILE_ROWS", "TILE_COLUMNS")
)
# For all the masks together. The host does not know the boxes, so many of these find no tile.
_BLOCKS = 8192
_MIN_BLOCKS_PER_MASK = 4
_IDENTITY = None, Matrices((1, 0, 0, 0, 1, 0, 0, 0, 1), 0)


class TableLayout(NamedTuple):
    image_step: int
    mask_step: int
    column_step: int
    storage: int


class StretchLayout(NamedTuple):
    image_step: int
    plane_step: int
    row_step: int
    column_step: int
    coefficients: TableLayout
    boxes: TableLayout
    per_image: int
    planes: int
    map_height: int
    map_width: int
    height: int
    width: int
    stride: float


def stretch_masks(stretch: Stretch, out: Array) -> None:
    """Fill the boxes in [B * D, H, W] `out`, which is all zeros."""
    planes, (count, height, width) = stretch.planes, out.shape
    boxes = as_readable(stretch.boxes, planes)
    weights = None if stretch.coefficients is None else as_readable(stretch.coefficients, planes)
    layout = StretchLayout._make((
        *element_strides(planes), _table_layout(weights), _table_layout(boxes), boxes.shape[1],
        *planes.shape[1:], height, width, stretch.stride,
    ))  # fmt: skip
    mapping, compute_dtype = stretch.mapping, compute_dtype_for(planes.dtype)
    matrices = _IDENTITY if mapping is None else describe_matrices(mapping, compute_dtype, out)
    per_mask = max(_BLOCKS // count, _MIN_BLOCKS_PER_MASK)
    across = min(math.isqrt(per_mask) // 2, ceil_div(width, _TILE_COLUMNS))
    down = min(per_mask // across, ceil_div(height, _TILE_ROWS))
    for first in range(0, count, MAX_BLOCKS_X):
        load_kernel(_SOURCE, PLANE=type_name(planes.dtype))(
            (min(count - first, MAX_BLOCKS_X), down, across), (_THREADS,),
            planes, weights, boxes, layout, *matrices, stretch.threshold, first, out.view(UINT8),
        )  # fmt: skip


def _table_layout(table: Array | None) -> TableLayout:
    if table is None:
        return TableLayout(0, 0, 0, 0)
    return TableLayout._make((*element_strides(table), storage_of(table)))

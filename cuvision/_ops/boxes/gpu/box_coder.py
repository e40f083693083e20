"""Launches ``box_coder.cu``."""

from typing import NamedTuple

from cuvision._core.dtypes import Array, storage_of
from cuvision._gpu.loader import (
    MAX_BLOCKS_X,
    capped_grid,
    ceil_div,
    element_strides,
    load_kernel,
    type_name,
)
from cuvision._gpu.sources import constant
from cuvision._ops.boxes.formats import Coder

_SOURCE = "boxes/box_coder"
_THREADS = constant(_SOURCE, "THREADS")


class RowLayout(NamedTuple):
    image_step: int
    box_step: int
    column_step: int
    storage: int


def code_boxes(coder: Coder, data: Array, anchors: Array, out: Array) -> None:
    """Fill `out` from boxes or deltas. All three arrays are [B, N, 4]."""
    described = [
        part
        for array in (data, anchors, out)
        for part in (array, RowLayout._make((*element_strides(array), storage_of(array))))
    ]
    count = out.size // 4
    for first in range(0, count, MAX_BLOCKS_X * _THREADS):
        load_kernel(_SOURCE, REAL=type_name(out.dtype))(
            capped_grid(ceil_div(count - first, _THREADS)), (_THREADS,),
            *described, coder, first, count, out.shape[1],
        )  # fmt: skip

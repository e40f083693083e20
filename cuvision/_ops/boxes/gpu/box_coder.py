"""Launches ``box_coder.cu``."""

from typing import NamedTuple

from cuvision._core.dtypes import Array
from cuvision._gpu.loader import MAX_BLOCKS_X, capped_grid, ceil_div, load_kernel, type_name
from cuvision._gpu.sources import constant
from cuvision._ops.boxes.formats import Coder
from cuvision._ops.boxes.gpu.box_layout import row_layout

_SOURCE = "boxes/box_coder"
_THREADS = constant(_SOURCE, "THREADS")


class BoxRange(NamedTuple):
    first: int
    total: int
    per_image: int


def code_boxes(coder: Coder, data: Array, anchors: Array, out: Array) -> None:
    """Fill `out` from boxes or deltas. All three arrays are [B, N, 4]."""
    _launch("box_coder", coder, data, anchors, out)


def decode_boxes_backward(coder: Coder, *arrays: Array) -> None:
    """From the boxes' gradient, the deltas and the anchors, fill the deltas' gradient."""
    _launch("decode_backward", coder, *arrays)


def _launch(name: str, coder: Coder, *arrays: Array) -> None:
    out = arrays[-1]
    described = [part for array in arrays for part in (array, row_layout(array))]
    count = out.size // 4
    for first in range(0, count, MAX_BLOCKS_X * _THREADS):
        load_kernel(_SOURCE, name, REAL=type_name(out.dtype))(
            capped_grid(ceil_div(count - first, _THREADS)), (_THREADS,),
            *described, coder, BoxRange(first, count, out.shape[1]),
        )  # fmt: skip

"""Launches ``gather_rows.cu``."""

from typing import NamedTuple

from cuvision._core.dtypes import Array
from cuvision._gpu.loader import MAX_BLOCKS_X, capped_grid, ceil_div, element_strides, load_kernel
from cuvision._gpu.sources import constant

_SOURCE = "common/gather_rows"
_THREADS = constant(_SOURCE, "THREADS")


class GatherLayout(NamedTuple):
    image_step: int
    row_step: int
    column_step: int
    index_image_step: int
    index_step: int
    elements: int
    rows: int
    picks: int
    columns: int
    element_bytes: int


def gather_rows(source: Array, indices: Array, out: Array) -> None:
    """Fill [B, D, K] `out` from [B, N, K]. An index that is out of range gives zeros."""
    layout = GatherLayout._make((
        *element_strides(source), *element_strides(indices), out.size, source.shape[1],
        *out.shape[1:], out.itemsize,
    ))  # fmt: skip
    for first in range(0, out.size, MAX_BLOCKS_X * _THREADS):
        grid = capped_grid(ceil_div(out.size - first, _THREADS))
        load_kernel(_SOURCE)(grid, (_THREADS,), source, indices, layout, first, out)

"""Launches ``find_changes.cu``, and brings the changes to the host."""

from typing import NamedTuple

import cupy

from cuvision._core.devices import new_array
from cuvision._core.dtypes import INDEX, Array
from cuvision._gpu.downloads import download
from cuvision._gpu.loader import MAX_BLOCKS_X, capped_grid, ceil_div, is_transposed, load_kernel
from cuvision._ops.masks.gpu.bits import THREADS, pack_bits


class BitLayout(NamedTuple):
    mask_step: int
    line_step: int
    columns: int
    height: int
    width: int
    is_by_column: bool


def find_changes(masks: Array) -> list[tuple[Array, Array]]:
    """One group of all the masks: each change's x * H + y, and where each mask's changes end."""
    (count, height, width), is_by_column, plan = masks.shape, is_transposed(masks), masks.plan
    bits = pack_bits(masks.swapaxes(1, 2) if is_by_column else masks)
    layout = BitLayout(bits[0].size, bits.shape[2], count * width, height, width, is_by_column)

    def launch(ends: Array, changes: Array | None) -> None:
        for first in range(0, layout.columns, MAX_BLOCKS_X * THREADS):
            grid = capped_grid(ceil_div(layout.columns - first, THREADS))
            load_kernel("masks/find_changes")(grid, (THREADS,), bits, layout, first, ends, changes)

    counts = new_array(masks, (layout.columns,), INDEX)
    launch(counts, None)
    ends = plan.adopt(plan.call(cupy.cumsum, counts), (count, width), INDEX)
    total = plan.read_count(ends[-1, -1:])
    changes = plan.call(_room_for, total)
    # The placeholder only stands for the address: the length is known at each call, and not here.
    launch(ends, plan.adopt(changes, (1,), INDEX))
    return plan.call(_downloaded, changes, total, ends[:, -1].copy())  # type: ignore[no-any-return]


def _room_for(total: int) -> Array:
    return cupy.empty(total + 1, INDEX)  # an empty array would be a null pointer


def _downloaded(changes: Array, total: int, ends: Array) -> list[tuple[Array, ...]]:
    return [tuple(download([changes[:total], ends]))]

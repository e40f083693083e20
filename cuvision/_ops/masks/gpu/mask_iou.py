"""Launches ``mask_iou.cu``."""

from typing import NamedTuple

from cuvision._core.dtypes import Array
from cuvision._gpu.loader import capped_grid, ceil_div, is_transposed, load_kernel
from cuvision._gpu.sources import constant
from cuvision._ops.masks.gpu.bits import THREADS, pack_bits
from cuvision._ops.masks.params import with_joined_lines

_SOURCE = "masks/mask_iou"
_TILE = constant(_SOURCE, "TILE")
_WORDS_PER_THREAD = 8  # at least, so that small masks do not spend their time on the reduction


class MaskPairs(NamedTuple):
    words: int
    tiles: int
    tiles_across: int
    rows: int
    columns: int
    metric: int


def mask_iou(first: Array, second: Array, metric: int, out: Array) -> None:
    sets = [first, second]
    if is_transposed(max(sets, key=len)):
        sets = [masks.swapaxes(1, 2) for masks in sets]
    rows, columns = map(pack_bits, with_joined_lines(sets))
    words, across = rows[0].size, ceil_div(len(columns), _TILE)
    tiles = ceil_div(len(rows), _TILE) * across
    threads = min(32 * ceil_div(words, 32 * _WORDS_PER_THREAD), THREADS)
    pairs = MaskPairs(words, tiles, across, len(rows), len(columns), metric)
    load_kernel(_SOURCE)(capped_grid(tiles), (threads,), rows, columns, pairs, out)

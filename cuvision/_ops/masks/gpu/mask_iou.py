"""Launches ``mask_iou.cu``."""

from typing import NamedTuple

from cuvision._core.dtypes import Array
from cuvision._gpu.loader import MAX_BLOCKS_X, MAX_BLOCKS_YZ, ceil_div, is_transposed, load_kernel
from cuvision._gpu.sources import constant
from cuvision._ops.masks.gpu.bits import THREADS, pack_bits
from cuvision._ops.masks.params import with_joined_lines

_SOURCE = "masks/mask_iou"
_TILE = constant(_SOURCE, "TILE")
_WORDS_PER_THREAD = 8  # at least, so that small masks do not spend their time on the reduction


class MaskPairs(NamedTuple):
    words: int
    top: int
    left: int
    rows: int
    columns: int
    metric: int


def mask_iou(first: Array, second: Array, metric: int, out: Array) -> None:
    sets = [first, second]
    if is_transposed(max(sets, key=len)):
        sets = [masks.swapaxes(1, 2) for masks in sets]
    rows, columns = map(pack_bits, with_joined_lines(sets))
    words = rows[0].size
    threads = min(32 * ceil_div(words, 32 * _WORDS_PER_THREAD), THREADS)
    for top in range(0, len(rows), MAX_BLOCKS_YZ * _TILE):
        down = min(ceil_div(len(rows) - top, _TILE), MAX_BLOCKS_YZ)
        for left in range(0, len(columns), MAX_BLOCKS_X * _TILE):
            across = min(ceil_div(len(columns) - left, _TILE), MAX_BLOCKS_X)
            pairs = MaskPairs(words, top, left, len(rows), len(columns), metric)
            load_kernel(_SOURCE)((across, down), (threads,), rows, columns, pairs, out)

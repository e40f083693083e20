"""Running a loss kernel over tiles, each of which gives its losses or their sum."""

from collections.abc import Callable

import numpy as np

from cuvision._core.checks import rounded
from cuvision._core.dtypes import FLOAT64, Array
from cuvision._cpu.threads import parallel_for

TILE = 1024
_NO_SUMS = np.empty(0, FLOAT64)


def run_tiles(
    kernel: Callable[[Array, Array, int, int], None],
    count: int,
    cost: float,
    out: Array,
) -> None:
    """Fill `out` with `count` losses, or with their sum if it has one element.

    ``kernel(losses, sums, start, stop)`` fills whichever of its two arrays is not empty.
    """
    tiles = -(-count // TILE)
    if len(out) > 1:
        parallel_for(lambda *span: kernel(out, _NO_SUMS, *span), 0, tiles, count * cost)
        return
    sums = np.empty(tiles, FLOAT64)
    parallel_for(lambda *span: kernel(out[:0], sums, *span), 0, tiles, count * cost)
    out[0] = rounded(sum(sums.tolist()), out.dtype)

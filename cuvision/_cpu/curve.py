"""An order of boxes in which neighbours are near each other and alike in size.

The order only makes a search faster: any permutation gives the same results.
"""

import numpy as np

from cuvision._core.dtypes import INDEX, Array
from cuvision._cpu.jit import DenseInput, DenseOutput, inline, kernel
from cuvision._cpu.memory import peek, store
from cuvision._cpu.simd import maximum, minimum

_INDEX_BITS = 31
_CELL_BITS = 14  # per axis; with two bits of size class each, a key fills 63 bits
_LAST_CELL = 2**_CELL_BITS - 1
_CROWDED = 512  # this many boxes in one cell get a curve of their own
_FAR = 1e30  # centres beyond this, and NaN, do not stretch the curve


def curve_order(corners: Array, group: int) -> Array:
    """Indices into [N, 4] corners along a Z curve, for a tree with `group` boxes to a leaf."""
    order = np.arange(len(corners), dtype=INDEX)
    runs = [order]
    while runs:
        run = runs.pop()
        if not _add_keys(corners, group, run):
            continue
        run.sort()
        # A far outlier squeezes all the other boxes into a few cells.
        cells = run[::_CROWDED] >> _INDEX_BITS
        for cell in set(cells[1:][cells[1:] == cells[:-1]].tolist()):
            start = run.searchsorted(cell << _INDEX_BITS)
            stop = run.searchsorted((cell << _INDEX_BITS) | (2**_INDEX_BITS - 1), "right")
            if stop - start < len(run):
                runs.append(run[start:stop])
        run &= 2**_INDEX_BITS - 1
    return order


@kernel
def _add_keys(corners: DenseInput, group: int, indices: DenseOutput) -> bool:
    """Put each box's key above its index, unless all the boxes have one centre."""
    left = top = _FAR
    right = bottom = -_FAR
    for index in indices:
        x = peek(corners, (index, 0)) + peek(corners, (index, 2))
        y = peek(corners, (index, 1)) + peek(corners, (index, 3))
        if abs(x) + abs(y) < _FAR:
            left, right = minimum(left, x), maximum(right, x)
            top, bottom = minimum(top, y), maximum(bottom, y)
    extent = maximum(right - left, bottom - top)
    if not extent > 0:
        return False
    scale = _LAST_CELL / extent
    leaf_side = extent / 2 * np.sqrt(group / len(indices))
    for position in range(len(indices)):
        index = peek(indices, (position,))
        x1, y1 = peek(corners, (index, 0)), peek(corners, (index, 1))
        x2, y2 = peek(corners, (index, 2)), peek(corners, (index, 3))
        across = _axis_key((x1 + x2 - left) * scale, (x2 - x1) / leaf_side)
        down = _axis_key((y1 + y2 - top) * scale, (y2 - y1) / leaf_side)
        store(indices, (position,), (across | down << 1) << _INDEX_BITS | index)
    return True


@inline
def _axis_key(cell: float, leaves_long: float) -> int:
    """A size class and a cell, in every other bit. One long box would bloat a leaf of short ones."""
    size_class = (leaves_long > 1) + (leaves_long > 4) + (leaves_long > 16)
    key = size_class << _CELL_BITS | int(minimum(maximum(cell, 0), _LAST_CELL))
    key = (key | key << 8) & 0x00FF00FF
    key = (key | key << 4) & 0x0F0F0F0F
    key = (key | key << 2) & 0x33333333
    return (key | key << 1) & 0x55555555

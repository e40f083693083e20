"""An order of boxes in which neighbours are near each other and alike in size.

The order only makes a search faster: any permutation gives the same results.
"""

import numpy as np

from cuvision._core.dtypes import INDEX, Array
from cuvision._cpu.jit import DenseInput, DenseOutput, kernel
from cuvision._cpu.memory import load, local_array, peek, store, zero_of
from cuvision._cpu.simd import cast, magnitude, maximum, minimum, splat, where
from cuvision._cpu.sorting import INDEX_BITS, INDEX_MASK, sort_entries

_CELL_BITS = 9  # per axis; with two bits of size class each, keys sort in two passes
_KEY_BITS = 2 * (_CELL_BITS + 2)
_LAST_CELL = 2**_CELL_BITS - 1
_CROWDED = 256  # this many boxes in one cell get a curve of their own
_FAR = 1e30  # centres beyond this, and NaN, do not stretch the curve


def curve_order(corners: Array, group: int) -> Array:
    """Indices into [N, 4] corners along a Z curve, for a tree with `group` boxes to a leaf."""
    order = np.arange(len(corners), dtype=INDEX)
    runs = [order]
    while runs:
        run = runs.pop()
        if not _add_keys(corners, group, run):
            continue
        entries = sort_entries(run, _KEY_BITS)
        # A far outlier squeezes all the other boxes into a few cells.
        cells = entries[::_CROWDED] | INDEX_MASK
        for last in set(cells[1:][cells[1:] == cells[:-1]].tolist()):
            start, stop = entries.searchsorted((last - INDEX_MASK - 1, last), "right")
            if stop - start < len(run):
                runs.append(run[start:stop])
        np.bitwise_and(entries, INDEX_MASK, out=run)
    return order


@kernel
def _add_keys(corners: DenseInput, group: int, indices: DenseOutput) -> bool:
    """Put each box's key above its index, unless all the boxes have one centre.

    The vectors here hold (x, y), and centres are doubled.
    """
    pair = local_array(zero_of(corners), (2,))
    far = splat(cast(_FAR, zero_of(corners)), 2)
    low, high = far, 0 - far
    for position in range(len(indices)):
        index = peek(indices, (position,))
        centre = load(corners, (index, 0), 2) + load(corners, (index, 2), 2)
        is_near = magnitude(centre) < far
        low = minimum(where(is_near, centre, far), low)
        high = maximum(where(is_near, centre, 0 - far), high)
    store(pair, (0,), high - low)
    extent = maximum(peek(pair, (0,)), peek(pair, (1,)))
    if not extent > 0:
        return False
    scale = _LAST_CELL / extent
    leaf_side = extent / 2 * np.sqrt(group / len(indices))

    keys = local_array(np.int32(0), (2,))
    for position in range(len(indices)):
        index = peek(indices, (position,))
        start, end = load(corners, (index, 0), 2), load(corners, (index, 2), 2)
        key = cast(minimum(maximum((start + end - low) * scale, 0), _LAST_CELL), np.int32(0))
        # Above the cell goes a class of length: one long box would bloat a leaf of short ones.
        for leaves in (1, 4, 16):
            key = where(end - start > leaves * leaf_side, key + (_LAST_CELL + 1), key)
        key = (key | key << 8) & 0x00FF00FF
        key = (key | key << 4) & 0x0F0F0F0F
        key = (key | key << 2) & 0x33333333
        store(keys, (0,), (key | key << 1) & 0x55555555)
        store(
            indices, (position,), (peek(keys, (0,)) | peek(keys, (1,)) << 1) << INDEX_BITS | index
        )
    return True

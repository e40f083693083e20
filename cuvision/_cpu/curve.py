"""An order of boxes in which neighbours are near each other and alike in size.

The order only makes a search faster: any permutation gives the same results.
"""

import itertools

import numpy as np

from cuvision._core.dtypes import Array
from cuvision._cpu.jit import DenseOutput, Input, Static, inline, kernel
from cuvision._cpu.memory import store_first, zero_of
from cuvision._cpu.shapes import LANES, reader_for
from cuvision._cpu.simd import (
    Vector,
    cast,
    greatest,
    least,
    magnitude,
    maximum,
    minimum,
    splat,
    where,
)
from cuvision._cpu.sorting import INDEX_BITS, INDEX_MASK, read_indices, sort_entries

_CELL_BITS = 9  # per axis; with two bits of size class each, keys sort in two passes
_KEY_BITS = 2 * (_CELL_BITS + 2)
_LAST_CELL = 2**_CELL_BITS - 1
_CROWDED = 256  # this many boxes in one cell get a curve of their own
_FAR = 1e30  # centres beyond this, and NaN, do not stretch the curve


def curve_order(boxes: Array, box_format: int, members: Array, fields: int, group: int) -> Array:
    """The entries `members` along a Hilbert curve, for a tree with `group` boxes to a leaf."""
    order = members.copy()
    runs = [order]
    while runs:
        run = runs.pop()
        if not _set_keys(boxes, box_format, group, run, fields):
            continue
        run[:] = sort_entries(run, _KEY_BITS)
        # A far outlier squeezes all the other boxes into a few cells.
        cells = [entry | INDEX_MASK for entry in run[::_CROWDED].tolist()]
        for last in {cell for cell, following in itertools.pairwise(cells) if cell == following}:
            start, stop = run.searchsorted((last - INDEX_MASK - 1, last), "right")
            if stop - start < len(run):
                runs.append(run[start:stop])
    return order


@kernel
def _set_keys(
    boxes: Input, box_format: int, group: int, entries: DenseOutput, fields: Static
) -> bool:
    """Key each entry by its box, unless all the boxes have one centre. Centres here are doubled."""
    left = top = splat(cast(_FAR, zero_of(boxes)), LANES)
    right = bottom = 0 - left
    for start in range(0, len(entries), LANES):
        rows = read_indices(entries, start, LANES) * boxes.strides[0]
        x1, y1, x2, y2 = reader_for(fields)(boxes, rows, box_format)[:4]
        x, y = x1 + x2, y1 + y2
        is_near = magnitude(x) + magnitude(y) < _FAR
        left, right = (
            where(is_near, minimum(x, left), left),
            where(is_near, maximum(x, right), right),
        )
        top, bottom = (
            where(is_near, minimum(y, top), top),
            where(is_near, maximum(y, bottom), bottom),
        )
    origin = least(left), least(top)
    extent = maximum(greatest(right) - origin[0], greatest(bottom) - origin[1])
    if not extent > 0:
        return False

    scale = _LAST_CELL / extent
    per_leaf = 2 / (extent * np.sqrt(group / len(entries)))
    for start in range(0, len(entries), LANES):
        indices = read_indices(entries, start, LANES)
        x1, y1, x2, y2 = reader_for(fields)(boxes, indices * boxes.strides[0], box_format)[:4]
        key = _along_curve((x1 + x2 - origin[0]) * scale, (y1 + y2 - origin[1]) * scale)
        # Above that go classes of width and height: a long box would bloat a leaf of short ones.
        for leaves in (1, 4, 16):
            key = where((x2 - x1) * per_leaf > leaves, key + (1 << 2 * _CELL_BITS), key)
            key = where((y2 - y1) * per_leaf > leaves, key + (4 << 2 * _CELL_BITS), key)
        keyed = cast(key, indices) << INDEX_BITS | indices
        store_first(entries, (start,), minimum(len(entries) - start, LANES), keyed)
    return True


@inline
def _along_curve(across: Vector, down: Vector) -> Vector:
    """How far along a Hilbert curve through the cells each point lies."""
    x = cast(minimum(maximum(across, 0), _LAST_CELL), np.int32(0))
    y = cast(minimum(maximum(down, 0), _LAST_CELL), np.int32(0))
    distance = x * 0
    for level in range(_CELL_BITS - 1, -1, -1):
        is_right, is_low = (x & 1 << level) != 0, (y & 1 << level) != 0
        quadrant = where(is_low, where(is_right, np.int32(2), 1), where(is_right, np.int32(3), 0))
        distance = distance << 2 | quadrant
        # The first and the last quadrant hold the curve mirrored in a diagonal.
        x, y = (
            where(is_low, x, where(is_right, _LAST_CELL - y, y)),
            where(is_low, y, where(is_right, _LAST_CELL - x, x)),
        )
    return distance

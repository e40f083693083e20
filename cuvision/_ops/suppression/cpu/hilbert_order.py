"""An order of boxes in which neighbours are near each other and alike in size.

The order only makes a search faster: any permutation gives the same results.
"""

import itertools

import numpy as np

from cuvision._core.dtypes import Array
from cuvision._cpu.jit import DenseOutput, Input, Static, inline, kernel
from cuvision._cpu.radix_sort import INDEX_BITS, INDEX_MASK, read_indices, sort_entries
from cuvision._cpu.simd.memory import store_first, zero_of
from cuvision._cpu.simd.vectors import (
    Vector,
    cast,
    lane_max,
    lane_min,
    magnitude,
    maximum,
    minimum,
    splat,
    where,
)
from cuvision._ops.boxes.cpu.any_format import LANES, reader_for

_CELL_BITS = 9  # per axis; with two more for each axis's size class, keys sort in two radix passes
_KEY_BITS = 2 * (_CELL_BITS + 2)
_LAST_CELL = 2**_CELL_BITS - 1
_CROWDED = 256  # a cell with this many boxes may be sorted again, along a finer curve
_FAR = 1e30  # centres beyond this, and NaN, are left out of the extent that the curve covers


def hilbert_order(
    boxes: Array, box_format: int, members: Array, fields: int, leaf_size: int
) -> Array:
    """Sort `members` (radix sort entries) along a Hilbert curve, for leaves of `leaf_size`."""
    order = members.copy()
    runs = [order]
    while runs:
        run = runs.pop()
        if not _set_keys(boxes, box_format, leaf_size, run, fields):
            continue
        run[:] = sort_entries(run, _KEY_BITS)
        # A far outlier squeezes all the other boxes into a few cells, so sort those cells again.
        cells = [entry | INDEX_MASK for entry in run[::_CROWDED].tolist()]
        for last in {cell for cell, following in itertools.pairwise(cells) if cell == following}:
            start, stop = run.searchsorted((last - INDEX_MASK - 1, last), "right")
            if stop - start < len(run):
                runs.append(run[start:stop])
    return order


@kernel
def _set_keys(
    boxes: Input, box_format: int, leaf_size: int, entries: DenseOutput, fields: Static
) -> bool:
    """Set each entry's key to its box's size class and Hilbert distance.

    Return False, and set no key, if all the centres coincide. Centres are kept doubled, as x1 + x2.
    """
    left = top = splat(cast(_FAR, zero_of(boxes)), LANES)
    right = bottom = 0 - left
    for start in range(0, len(entries), LANES):
        offsets = read_indices(entries, start, LANES) * boxes.strides[0]
        x1, y1, x2, y2 = reader_for(fields)(boxes, offsets, box_format)[:4]
        x, y = x1 + x2, y1 + y2
        is_in_range = magnitude(x) + magnitude(y) < _FAR
        left, right = (
            where(is_in_range, minimum(x, left), left),
            where(is_in_range, maximum(x, right), right),
        )
        top, bottom = (
            where(is_in_range, minimum(y, top), top),
            where(is_in_range, maximum(y, bottom), bottom),
        )
    origin = lane_min(left), lane_min(top)
    extent = maximum(lane_max(right) - origin[0], lane_max(bottom) - origin[1])
    if not extent > 0:
        return False

    scale = _LAST_CELL / extent
    per_leaf_side = 2 / (extent * np.sqrt(leaf_size / len(entries)))
    for start in range(0, len(entries), LANES):
        indices = read_indices(entries, start, LANES)
        x1, y1, x2, y2 = reader_for(fields)(boxes, indices * boxes.strides[0], box_format)[:4]
        key = _hilbert_distance((x1 + x2 - origin[0]) * scale, (y1 + y2 - origin[1]) * scale)
        # The top bits hold width and height classes, since one long box would bloat a leaf of
        # short ones. The class limits are 1, 4 and 16 times the side of an average leaf.
        for leaf_sides in (1, 4, 16):
            key = where((x2 - x1) * per_leaf_side > leaf_sides, key + (1 << 2 * _CELL_BITS), key)
            key = where((y2 - y1) * per_leaf_side > leaf_sides, key + (4 << 2 * _CELL_BITS), key)
        keyed = cast(key, indices) << INDEX_BITS | indices
        store_first(entries, (start,), minimum(len(entries) - start, LANES), keyed)
    return True


@inline
def _hilbert_distance(cell_x: Vector, cell_y: Vector) -> Vector:
    """How far along a Hilbert curve through the cells each point lies."""
    x = cast(minimum(maximum(cell_x, 0), _LAST_CELL), np.int32(0))
    y = cast(minimum(maximum(cell_y, 0), _LAST_CELL), np.int32(0))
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

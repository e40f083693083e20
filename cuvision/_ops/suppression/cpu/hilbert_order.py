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
    highest_bit,
    lane_max,
    lane_min,
    magnitude,
    maximum,
    minimum,
    splat,
    square_root,
    where,
)
from cuvision._ops.boxes.cpu.any_format import LANES, reader_for

_LAST_SIZE_CLASS = 31  # for each axis
_FEW = 1 << 16  # boxes; up to here the keys are kept short enough to sort in two radix passes
_SHORT_KEY_BITS, _LONG_KEY_BITS = 22, 30
_MAX_CELL_BITS = 11  # for each axis
_CROWDED = 256  # a cell with this many boxes may be sorted again, along a finer curve
_FAR = 1e30  # centres beyond this, and NaN, are left out of the extent that the curve covers


def hilbert_order(boxes: Array, box_format: int, fields: int, entries: Array) -> None:
    """Sort `entries` (indices or radix sort entries) in place, by size and along the curve."""
    runs = [entries]
    while runs:
        run = runs.pop()
        key_bits = _set_keys(boxes, box_format, run, fields)
        if not key_bits:
            continue
        run[:] = sort_entries(run, key_bits)
        # A far outlier squeezes all the other boxes into a few cells, so sort those cells again.
        cells = [entry | INDEX_MASK for entry in run[::_CROWDED].tolist()]
        for last in {cell for cell, following in itertools.pairwise(cells) if cell == following}:
            start, stop = run.searchsorted((last - INDEX_MASK - 1, last), "right")
            if stop - start < len(run):
                runs.append(run[start:stop])


@kernel
def _set_keys(boxes: Input, box_format: int, entries: DenseOutput, fields: Static) -> int:
    """Set each entry's key to its box's size class and Hilbert distance. Return the keys' bits.

    Return 0, and set no key, if all the boxes coincide. Centres are kept doubled, as x1 + x2.
    """
    left = top = shortest = splat(cast(_FAR, zero_of(boxes)), LANES)
    right = bottom = longest = 0 - left
    for start in range(0, len(entries), LANES):
        offsets = read_indices(entries, start, LANES) * boxes.strides[0]
        x1, y1, x2, y2 = reader_for(fields)(boxes, offsets, box_format)[:4]
        # `minimum` and `maximum` pass over a NaN.
        x, y, side = x1 + x2, y1 + y2, maximum(x2 - x1, y2 - y1)
        unless_far = where(magnitude(x) + magnitude(y) + magnitude(side) < _FAR, x * 0, np.nan)
        left, right = minimum(x + unless_far, left), maximum(x + unless_far, right)
        top, bottom = minimum(y + unless_far, top), maximum(y + unless_far, bottom)
        shortest = minimum(minimum(x2 - x1, y2 - y1) + unless_far, shortest)
        longest = maximum(side + unless_far, longest)
    origin, least = (lane_min(left), lane_min(top)), maximum(lane_min(shortest), 0)
    size_range = lane_max(longest) - least
    extent = maximum(maximum(lane_max(right) - origin[0], lane_max(bottom) - origin[1]), size_range)
    if not extent > 0:
        return 0

    # With k classes to an axis, a leaf is k times as wide as it would be with none. Classes that
    # end at 1, 4, 9, ... times that width make it about as wide as its range of sizes.
    per_leaf_side = 2 / (extent * np.sqrt(LANES / len(entries)))
    last_class = int(minimum(maximum(np.sqrt(size_range * per_leaf_side), 0), _LAST_SIZE_CLASS))
    class_bits = highest_bit(last_class * (last_class + 2) * 2 + 1)
    key_bits = _SHORT_KEY_BITS if len(entries) <= _FEW else _LONG_KEY_BITS
    cell_bits = minimum((key_bits - class_bits) // 2, _MAX_CELL_BITS)
    scale = ((1 << cell_bits) - 1) / extent
    for start in range(0, len(entries), LANES):
        indices = read_indices(entries, start, LANES)
        x1, y1, x2, y2 = reader_for(fields)(boxes, indices * boxes.strides[0], box_format)[:4]
        across = _whole(square_root((x2 - x1 - least) * per_leaf_side), last_class)
        down = _whole(square_root((y2 - y1 - least) * per_leaf_side), last_class)
        x, y = (x1 + x2 - origin[0]) * scale, (y1 + y2 - origin[1]) * scale
        key = (down * (last_class + 1) + across) << 2 * cell_bits | _distance(x, y, cell_bits)
        keyed = cast(key, indices) << INDEX_BITS | indices
        store_first(entries, (start,), minimum(len(entries) - start, LANES), keyed)
    return int(class_bits + 2 * cell_bits)


@inline
def _whole(number: Vector, last: int) -> Vector:
    """Round down to an int32 from 0 to `last`."""
    return cast(minimum(maximum(number, 0), last), np.int32(0))


@inline
def _distance(cell_x: Vector, cell_y: Vector, cell_bits: int) -> Vector:
    """How far along a Hilbert curve through the cells each point lies."""
    last = (1 << cell_bits) - 1
    x, y = _whole(cell_x, last), _whole(cell_y, last)
    distance = x * 0
    for level in range(cell_bits - 1, -1, -1):
        is_right, is_low = (x & 1 << level) != 0, (y & 1 << level) != 0
        quadrant = where(is_low, where(is_right, np.int32(2), 1), where(is_right, np.int32(3), 0))
        distance = distance << 2 | quadrant
        # The first and the last quadrant hold the curve mirrored in a diagonal.
        x, y = (
            where(is_low, x, where(is_right, last - y, y)),
            where(is_low, y, where(is_right, last - x, x)),
        )
    return distance

"""A plain list of kept boxes, for when they are too few to need a tree.

It is a pair of arrays: the shapes, [block, field, lane], and their int64 labels, end to end.
"""

from typing import Any

from cuvision._core.dtypes import Array
from cuvision._cpu.boxes import Shape
from cuvision._cpu.jit import inline
from cuvision._cpu.memory import load, load_fields, store, store_fields
from cuvision._cpu.shapes import LANES, overlap
from cuvision._cpu.simd import lane_numbers, mask_bits, minimum, where, where_each


@inline
def admit(
    shape: Shape,
    label: int,
    kept: tuple[Array, Array],
    count: int,
    rule: tuple[int, Any, bool],
    fields: int,
) -> bool:
    """Add a box to the `count` that are kept, unless one of them suppresses it.

    `rule` is the metric, the threshold in the compute type, and whether labels count.
    """
    shapes, labels = kept
    metric, threshold, by_label = rule
    for first in range(0, count, LANES):
        rivals = (1 << minimum(count - first, LANES)) - 1
        if by_label:
            rivals &= mask_bits(load(labels, (first,), LANES) == label)
            if not rivals:
                continue
        others = load_fields(shapes, first * fields * shapes.itemsize, fields, LANES)
        if mask_bits(overlap(others, shape, metric, threshold, rivals) > threshold) & rivals:
            return False
    # Whole vectors are written, which the next loads need not wait for, and no lane stays unset.
    first = count & -LANES
    at, is_free = first * fields * shapes.itemsize, lane_numbers(LANES) >= count - first
    store_fields(shapes, at, where_each(is_free, shape, load_fields(shapes, at, fields, LANES)))
    store(labels, (first,), where(is_free, label, load(labels, (first,), LANES)))
    return True

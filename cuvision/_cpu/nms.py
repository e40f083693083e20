"""NMS over a packed tree of boxes.

Each kept box walks the tree once and strikes out what it suppresses, a vector of boxes at a time.
A struck box then costs one bit test. The tree is a heap: node 0 is the root, and lane l of node n
has node ``n * FAN + l + 1`` below it. The last nodes are leaves, whose lanes hold boxes. A lane of
any other node, a branch, holds the hull and the range of areas of the boxes below it.
"""

import numpy as np

from cuvision._core.boxes import IOS, Suppression
from cuvision._core.dtypes import INDEX, Array, compute_dtype, is_float
from cuvision._cpu.arrays import converted, empty
from cuvision._cpu.boxes import Corners, area_of, intersection, overlap, read_corners
from cuvision._cpu.curve import curve_order
from cuvision._cpu.jit import DenseInput, DenseOutput, Input, inline, kernel
from cuvision._cpu.memory import load, local_array, peek, store, zero_of
from cuvision._cpu.ranking import rank
from cuvision._cpu.simd import (
    cast,
    greatest,
    least,
    lowest_bit,
    mask_bits,
    maximum,
    minimum,
    splat,
    where,
)
from cuvision._cpu.sorting import INDEX_MASK, read_indices

FAN_BITS = 4
FAN = 1 << FAN_BITS
X1, Y1, X2, Y2 = range(4)
LEAST, GREATEST = range(2)

_WORTH_A_CURVE = 500  # boxes; below this, scanning every leaf is faster than sorting again
_SLACK = 0.999  # keeps the bound on a subtree's overlap clear of rounding in the overlap itself
_BATCH = 32  # boxes that are sifted together


def nms(boxes: Array, scores: Array, rule: Suppression) -> Array:
    if not is_float(boxes.dtype):
        boxes = converted(boxes, compute_dtype(boxes.dtype))
    order = rank(scores)
    if rule.threshold == 1:  # which no overlap exceeds
        return order[: rule.limit] & INDEX_MASK
    # No box affects a better one, so a limit can often be met from the top of the ranking alone.
    candidates = 8 * rule.limit
    while 2 * candidates < len(order):
        best = order[:candidates] & INDEX_MASK
        kept = _suppress(boxes[best], np.arange(candidates, dtype=INDEX), rule)
        if len(kept) == rule.limit:
            return best[kept]
        candidates *= 8
    return _suppress(boxes, order, rule).copy()


def _suppress(boxes: Array, order: Array, rule: Suppression) -> Array:
    """The kept indices, which overwrite the start of `order`."""
    count = len(order)
    real = compute_dtype(boxes.dtype)
    placement = curve_order(boxes, rule.format, FAN) if count > _WORTH_A_CURVE else order
    leaves = -(-count // FAN)
    branches = -(-(leaves - 1) // (FAN - 1))
    tree, areas = empty((branches + leaves, 4, FAN), real), empty((branches, 2, FAN), real)
    alive, places = np.zeros(len(tree), np.int32), np.empty(count, np.int32)
    _plant(boxes, rule.format, placement, tree, areas, alive, places)
    return order[: _sweep(tree, areas, places, rule, alive, np.empty(len(tree), np.int32), order)]


@inline
def _read_node(tree: Array, node: int) -> Corners:
    return (
        load(tree, (node, X1, 0), FAN),
        load(tree, (node, Y1, 0), FAN),
        load(tree, (node, X2, 0), FAN),
        load(tree, (node, Y2, 0), FAN),
    )


@kernel
def _plant(
    boxes: Input,
    box_format: int,
    placement: DenseInput,
    tree: DenseOutput,
    areas: DenseOutput,
    alive: DenseOutput,
    places: DenseOutput,
) -> None:
    """Fill the tree, a bit in `alive` for each lane in use, and each box's place in the leaves."""
    branches = len(areas)
    nothing = splat(zero_of(tree), FAN)
    for node in range(branches):  # the last branch may have lanes to spare
        for field in range(4):
            store(tree, (node, field, 0), nothing)
        store(areas, (node, LEAST, 0), nothing)
        store(areas, (node, GREATEST, 0), nothing)

    for node in range(len(tree) - 1, -1, -1):
        if node >= branches:
            first = (node - branches) * FAN
            count = minimum(len(placement) - first, FAN)
            for place in range(first, first + count):
                store(places, (peek(placement, (place,)) & INDEX_MASK,), place)
            store(alive, (node,), (1 << count) - 1)
            x1, y1, x2, y2 = read_corners(boxes, read_indices(placement, first, FAN), box_format)
            # Empty, inverted and NaN boxes get corners that meet nothing and widen no hull.
            counts = (x2 - x1 > 0) & (y2 - y1 > 0)
            smallest = largest = area_of((x1, y1, x2, y2))
        else:
            x1, y1, x2, y2 = _read_node(tree, node)
            counts = x2 > x1
            smallest, largest = (
                load(areas, (node, LEAST, 0), FAN),
                load(areas, (node, GREATEST, 0), FAN),
            )
        x1, y1 = where(counts, x1, np.inf), where(counts, y1, np.inf)
        x2, y2 = where(counts, x2, -np.inf), where(counts, y2, -np.inf)
        for field, corner in enumerate((x1, y1, x2, y2)):
            store(tree, (node, field, 0), corner)
        if node:
            parent, lane = (node - 1) >> FAN_BITS, (node - 1) & (FAN - 1)
            store(alive, (parent,), peek(alive, (parent,)) | 1 << lane)
            for field, bound in enumerate((least(x1), least(y1), greatest(x2), greatest(y2))):
                store(tree, (parent, field, lane), bound)
            store(areas, (parent, LEAST, lane), least(where(counts, smallest, np.inf)))
            store(areas, (parent, GREATEST, lane), greatest(where(counts, largest, 0)))


@kernel
def _sweep(
    tree: DenseInput,
    areas: DenseInput,
    places: DenseInput,
    rule: Suppression,
    alive: DenseOutput,
    queue: DenseOutput,
    order: DenseOutput,
) -> int:
    """Visit the boxes best first. The kept indices overwrite `order`; return how many."""
    batch = local_array(0, (_BATCH, 2))
    kept = 0
    for first in range(0, len(order), _BATCH):
        # Sifting takes no branch, and it leaves mostly boxes that will be kept.
        count = 0
        for position in range(first, minimum(first + _BATCH, len(order))):
            index = peek(order, (position,)) & INDEX_MASK
            slot = len(areas) * FAN + peek(places, (index,))
            store(batch, (count, 0), index)
            store(batch, (count, 1), slot)
            count += peek(alive, (slot >> FAN_BITS,)) >> (slot & (FAN - 1)) & 1
        for member in range(count):
            slot = peek(batch, (member, 1))
            leaf, lane = slot >> FAN_BITS, slot & (FAN - 1)
            if peek(alive, (leaf,)) >> lane & 1:
                store(alive, (leaf,), peek(alive, (leaf,)) ^ 1 << lane)
                store(order, (kept,), peek(batch, (member, 0)))
                kept += 1
                if kept == rule.limit:
                    return kept
                box = (
                    peek(tree, (leaf, X1, lane)),
                    peek(tree, (leaf, Y1, lane)),
                    peek(tree, (leaf, X2, lane)),
                    peek(tree, (leaf, Y2, lane)),
                )
                _strike(box, tree, areas, rule, alive, queue)
    return kept


@inline
def _strike(
    box: Corners, tree: Array, areas: Array, rule: Suppression, alive: Array, queue: Array
) -> None:
    """Clear the bits in `alive` of all that `box` suppresses."""
    area = area_of(box)
    threshold = cast(rule.threshold, area)
    # Breadth first, so that the leaves come last and one level's loads do not wait for each other.
    store(queue, (0,), 0)
    head, tail = 0, 1
    while head < tail and peek(queue, (head,)) < len(areas):
        node = peek(queue, (head,))
        head += 1
        shared = intersection(_read_node(tree, node), box)
        most_shared = minimum(shared, load(areas, (node, GREATEST, 0), FAN))
        smallest = load(areas, (node, LEAST, 0), FAN)
        least_whole = minimum(smallest, area) if rule.metric == IOS else maximum(smallest, area)
        too_little = (most_shared <= 0) | (most_shared < least_whole * threshold * _SLACK)
        children = peek(alive, (node,)) & ~mask_bits(too_little)
        while children:
            child = node * FAN + lowest_bit(children) + 1
            store(queue, (tail,), child)
            tail += peek(alive, (child,)) != 0
            children &= children - 1
    for at in range(head, tail):
        leaf = peek(queue, (at,))
        others = _read_node(tree, leaf)
        overlaps = overlap(intersection(others, box), area_of(others), area, rule.metric)
        store(alive, (leaf,), peek(alive, (leaf,)) & ~mask_bits(overlaps > threshold))

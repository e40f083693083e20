"""NMS over a packed tree of boxes.

Each kept box walks the tree once and strikes out what it suppresses, a vector of boxes at a time.
A struck box then costs one bit test. The tree is a heap: node 0 is the root, lane l of node n is
slot ``n * FAN + l``, and the child under slot s is node s + 1. A leaf's slots hold boxes, and any
other slot holds the hull and the range of areas of the boxes below it.
"""

import numpy as np

from cuvision._core.boxes import IOS, Suppression
from cuvision._core.dtypes import INDEX, Array, compute_dtype, is_float
from cuvision._cpu.arrays import converted, empty
from cuvision._cpu.boxes import intersection, overlap, read_corners
from cuvision._cpu.curve import curve_order
from cuvision._cpu.jit import DenseInput, DenseOutput, Input, kernel
from cuvision._cpu.memory import load, peek, store, zero_of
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
)
from cuvision._cpu.sorting import INDEX_MASK

FAN_BITS = 4
FAN = 1 << FAN_BITS
X1, Y1, X2, Y2, LEAST_AREA, GREATEST_AREA = range(6)

_WORTH_A_CURVE = 1500  # boxes; below this, scanning every leaf is faster than sorting again
_SLACK = 0.999  # keeps the bound on a subtree's overlap clear of rounding in the overlap itself


def nms(boxes: Array, scores: Array, rule: Suppression) -> Array:
    if not is_float(boxes.dtype):
        boxes = converted(boxes, compute_dtype(boxes.dtype))
    order = rank(scores)
    # No box affects a better one, so a limit can often be met from the top of the ranking alone.
    candidates = 8 * rule.limit
    while True:
        kept = _suppress(boxes, order[:candidates], rule)
        if len(kept) == rule.limit or candidates >= len(order):
            return kept
        candidates *= 8


def _suppress(boxes: Array, order: Array, rule: Suppression) -> Array:
    count = len(order)
    real = compute_dtype(boxes.dtype)
    corners = np.empty((count, 4), real)
    _gather_corners(boxes, order, rule.format, corners)
    placement = curve_order(corners, FAN) if count > _WORTH_A_CURVE else np.arange(count)

    leaves = -(-count // FAN)
    branches = -(-(leaves - 1) // (FAN - 1))
    tree = empty((branches + leaves, 6, FAN), real)
    alive = np.zeros(branches + leaves, np.int32)
    slots = np.empty(count, INDEX)
    _plant(corners, placement, branches, tree, alive, slots)
    # The placement has served, and a walk never queues more nodes than there are boxes.
    kept = _sweep(tree, branches, order, rule, alive, placement, slots)
    return slots[:kept].copy()


@kernel
def _gather_corners(boxes: Input, order: DenseInput, box_format: int, corners: DenseOutput) -> None:
    for position in range(len(order)):
        x1, y1, x2, y2 = read_corners(boxes, peek(order, (position,)) & INDEX_MASK, box_format)
        store(corners, (position, X1), x1)
        store(corners, (position, Y1), y1)
        store(corners, (position, X2), x2)
        store(corners, (position, Y2), y2)


@kernel
def _plant(
    corners: DenseInput,
    placement: DenseInput,
    branches: int,
    tree: DenseOutput,
    alive: DenseOutput,
    slots: DenseOutput,
) -> None:
    """Fill the tree, a bit in `alive` for each slot in use, and each box's slot."""
    # Slots start as a hull that meets nothing, and empty, inverted and NaN boxes stay that way.
    infinity = splat(cast(np.inf, zero_of(tree)), FAN)
    for node in range(len(tree)):
        for field in (X1, Y1, LEAST_AREA):
            store(tree, (node, field, 0), infinity)
        for field in (X2, Y2, GREATEST_AREA):
            store(tree, (node, field, 0), 0 - infinity)

    for position in range(len(placement)):
        box = peek(placement, (position,))
        node, lane = branches + (position >> FAN_BITS), position & (FAN - 1)
        store(slots, (box,), node * FAN + lane)
        store(alive, (node,), (2 << lane) - 1)
        width = peek(corners, (box, X2)) - peek(corners, (box, X1))
        height = peek(corners, (box, Y2)) - peek(corners, (box, Y1))
        if width > 0 and height > 0:
            for field in range(4):
                store(tree, (node, field, lane), peek(corners, (box, field)))
            store(tree, (node, LEAST_AREA, lane), width * height)
            store(tree, (node, GREATEST_AREA, lane), width * height)

    for slot in range(len(tree) - 2, -1, -1):
        node, lane = slot >> FAN_BITS, slot & (FAN - 1)
        store(alive, (node,), peek(alive, (node,)) | 1 << lane)
        for field in (X1, Y1, LEAST_AREA):
            store(tree, (node, field, lane), least(load(tree, (slot + 1, field, 0), FAN)))
        for field in (X2, Y2, GREATEST_AREA):
            store(tree, (node, field, lane), greatest(load(tree, (slot + 1, field, 0), FAN)))


@kernel
def _sweep(
    tree: DenseInput,
    branches: int,
    order: DenseInput,
    rule: Suppression,
    alive: DenseOutput,
    queue: DenseOutput,
    slots: DenseOutput,
) -> int:
    """Visit the boxes best first. The kept indices overwrite `slots`; return how many."""
    threshold = cast(rule.threshold, zero_of(tree))
    kept = 0
    for position in range(len(order)):
        slot = peek(slots, (position,))
        home, lane = slot >> FAN_BITS, slot & (FAN - 1)
        if not peek(alive, (home,)) >> lane & 1:
            continue
        store(alive, (home,), peek(alive, (home,)) ^ 1 << lane)
        store(slots, (kept,), peek(order, (position,)) & INDEX_MASK)
        kept += 1
        if kept == rule.limit:
            break
        box = (
            peek(tree, (home, X1, lane)),
            peek(tree, (home, Y1, lane)),
            peek(tree, (home, X2, lane)),
            peek(tree, (home, Y2, lane)),
        )
        area = peek(tree, (home, LEAST_AREA, lane))

        # Breadth first, so that the loads of one level's nodes do not wait for one another.
        store(queue, (0,), 0)
        head, tail = 0, 1
        while head < tail:
            node = peek(queue, (head,))
            head += 1
            others = (
                load(tree, (node, X1, 0), FAN),
                load(tree, (node, Y1, 0), FAN),
                load(tree, (node, X2, 0), FAN),
                load(tree, (node, Y2, 0), FAN),
            )
            shared = intersection(others, box)
            areas = load(tree, (node, LEAST_AREA, 0), FAN)
            living = peek(alive, (node,)) & 0xFFFF
            if node >= branches:
                living &= ~mask_bits(overlap(shared, areas, area, rule.metric) > threshold)
                store(alive, (node,), living)
            else:
                most_shared = minimum(shared, load(tree, (node, GREATEST_AREA, 0), FAN))
                least_whole = minimum(areas, area) if rule.metric == IOS else maximum(areas, area)
                too_little = (most_shared <= 0) | (most_shared < least_whole * threshold * _SLACK)
                children = living & ~mask_bits(too_little)
                while children:
                    store(queue, (tail,), node * FAN + lowest_bit(children) + 1)
                    tail += 1
                    children &= children - 1
            if node:  # spare later walks a node with nothing left alive
                parent, bit = (node - 1) >> FAN_BITS, (living == 0) << ((node - 1) & (FAN - 1))
                store(alive, (parent,), peek(alive, (parent,)) & ~bit)
    return kept

"""NMS in which each kept box strikes out those it suppresses, a vector of them at a time.

Among few boxes it tries all that rank below it, and among many it walks a tree. Many boxes with
labels are split by class, and each class goes its own way.
"""

from collections.abc import Iterator

import numpy as np

from cuvision._core.dtypes import Array, compute_dtype
from cuvision._core.suppression import Suppression
from cuvision._cpu.jit import DenseInput, DenseOutput, Input, Static, kernel
from cuvision._cpu.memory import (
    gather,
    load,
    load_fields,
    local_array,
    peek,
    splat_fields,
    store,
    store_fields,
    zero_of,
)
from cuvision._cpu.ranking import NO_LABELS, group_by_label, label_keys, rank
from cuvision._cpu.shapes import FIELDS, LANES, overlap, reader_for
from cuvision._cpu.simd import cast, lowest_bit, mask_bits, minimum
from cuvision._cpu.sorting import INDEX_MASK, read_indices
from cuvision._cpu.threads import share, spread, threads_for
from cuvision._cpu.tree import FAN, FAN_BITS, LEAVES_PER_CALL, find_leaves, plant

_FEW = 1024  # boxes; up to here a tree does not repay its building, even if all are kept
_BLOCKS = _FEW // LANES
_BATCH = 32  # boxes that are sifted together
_COST_PER_BOX = 35  # nanoseconds


def nms(boxes: Array, scores: Array, labels: Array | None, rule: Suppression) -> Array:
    order = rank(scores)
    if rule.threshold == 1:  # which no overlap exceeds
        return order[: rule.limit] & INDEX_MASK
    keys = NO_LABELS if labels is None else label_keys(labels)
    # No box affects a better one, so a limit can often be met from the top of the ranking alone.
    candidates = 8 * rule.limit
    while 2 * candidates < len(order):
        kept = _suppress(boxes, keys, order[:candidates].copy(), rule)
        if len(kept) == rule.limit:
            return kept.copy()
        candidates *= 8
    return _suppress(boxes, keys, order, rule).copy()


def _suppress(boxes: Array, keys: Array, order: Array, rule: Suppression) -> Array:
    """The kept indices of the entries `order`, which this overwrites."""
    if len(order) <= _FEW:
        return order[: _suppress_runs(boxes, keys, np.array((0, len(order))), rule, order)]
    places = np.empty(len(boxes), np.int32)
    if not len(keys):
        return order[: _suppress_many(boxes, order, places, rule)]

    order &= INDEX_MASK
    members, starts = group_by_label(keys, order)
    sizes = starts[1:] - starts[:-1]
    (large,) = (sizes > _FEW).nonzero()

    def small_classes(start: int, stop: int) -> None:
        _suppress_runs(boxes, NO_LABELS, starts[start : stop + 1], rule, members)

    def large_classes(numbers: Iterator[int]) -> None:
        for number in numbers:
            own = members[starts[number] : starts[number + 1]]
            own[_suppress_many(boxes, own, places, rule) :] = -1

    in_large = int(sizes[large].sum())
    if in_large < len(order):
        spread(small_classes, 0, len(sizes), (len(order) - in_large) * _COST_PER_BOX)
    share(large_classes, large.tolist(), threads_for(in_large * _COST_PER_BOX))
    is_kept = np.zeros(len(boxes) + 1, bool)  # the spare entry takes the -1s
    is_kept[members] = True
    return order.compress(is_kept[order])[: rule.limit]


def _suppress_runs(
    boxes: Array, keys: Array, starts: Array, rule: Suppression, order: Array
) -> int:
    fields = FIELDS[rule.format]
    room = np.empty((_BLOCKS, fields, LANES), compute_dtype(boxes.dtype))
    return _strike_runs(boxes, keys, starts, rule, room, order, fields)


def _suppress_many(boxes: Array, order: Array, places: Array, rule: Suppression) -> int:
    nodes, areas, alive = plant(boxes, rule.format, order, places)
    queue = np.empty(len(nodes), np.int32)
    visited = kept = 0
    while visited < len(order):
        visited, kept = _sweep(
            nodes, areas, places, rule, alive, queue, order, visited, kept, FIELDS[rule.format]
        )
    return kept


@kernel
def _strike_runs(
    boxes: Input,
    keys: Input,
    starts: DenseInput,
    rule: Suppression,
    shapes: DenseOutput,
    order: DenseOutput,
    fields: Static,
) -> int:
    """Suppress within each run of `order` that is short enough for `shapes` to hold.

    The run gets its kept indices, and then -1s. Return how many the last run kept.
    """
    alive, labels = local_array(0, (_BLOCKS,)), local_array(0, (_FEW,))
    threshold = cast(rule.threshold, zero_of(shapes))
    kept = 0
    for number in range(len(starts) - 1):
        run = order[peek(starts, (number,)) : peek(starts, (number + 1,))]
        if len(run) > _FEW:
            continue
        blocks = (len(run) + LANES - 1) // LANES
        for block in range(blocks):
            indices = read_indices(run, block * LANES, LANES)
            shape = reader_for(fields)(boxes, indices * boxes.strides[0], rule.format)
            store_fields(shapes, (block, 0, 0), shape)
            store(alive, (block,), (1 << minimum(len(run) - block * LANES, LANES)) - 1)
            if len(keys):
                store(labels, (block * LANES,), gather(keys, 0, indices * keys.strides[0], 1))

        kept = 0
        for block in range(blocks):
            while peek(alive, (block,)) and kept < rule.limit:
                lane = lowest_bit(peek(alive, (block,)))
                store(alive, (block,), peek(alive, (block,)) ^ 1 << lane)
                store(run, (kept,), peek(run, (block * LANES + lane,)) & INDEX_MASK)
                kept += 1
                shape = splat_fields(shapes, (block, 0, lane), fields, LANES)
                # Dead blocks are not skipped: a branch would be mispredicted too often to pay.
                for later in range(block, blocks):
                    rivals = living = peek(alive, (later,))
                    if len(keys):
                        label = peek(labels, (block * LANES + lane,))
                        rivals &= mask_bits(load(labels, (later * LANES,), LANES) == label)
                    others = load_fields(shapes, (later, 0, 0), fields, LANES)
                    overlaps = overlap(others, shape, rule.metric, threshold, rivals)
                    store(alive, (later,), living & ~(mask_bits(overlaps > threshold) & rivals))
        for position in range(kept, len(run)):
            store(run, (position,), -1)
    return kept


@kernel
def _sweep(
    nodes: DenseInput,
    areas: DenseInput,
    places: DenseInput,
    rule: Suppression,
    alive: DenseOutput,
    queue: DenseOutput,
    order: DenseOutput,
    visited: int,
    kept: int,
    fields: Static,
) -> tuple[int, int]:
    """Visit a tree's boxes best first, for a while, and return how many are `visited` and `kept`.

    The kept indices overwrite `order`.
    """
    batch = local_array(0, (_BATCH, 2))
    threshold = cast(rule.threshold, zero_of(nodes))
    leaves = 0
    for first in range(visited, len(order), _BATCH):
        if leaves > LEAVES_PER_CALL:
            return first, kept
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
            if not peek(alive, (leaf,)) >> lane & 1:
                continue
            store(alive, (leaf,), peek(alive, (leaf,)) ^ 1 << lane)
            store(order, (kept,), peek(batch, (member, 0)))
            kept += 1
            if kept == rule.limit:
                return len(order), kept
            shape = splat_fields(nodes, (leaf, 0, lane), fields, FAN)
            start, stop = find_leaves(shape, rule.metric, threshold, (nodes, areas, alive), queue)
            leaves += stop - start
            for at in range(start, stop):
                leaf = peek(queue, (at,))
                others, living = load_fields(nodes, (leaf, 0, 0), fields, FAN), peek(alive, (leaf,))
                overlaps = overlap(others, shape, rule.metric, threshold, living)
                store(alive, (leaf,), living & ~mask_bits(overlaps > threshold))
    return len(order), kept

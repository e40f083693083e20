"""NMS in one of two ways, by how many boxes may be kept.

Few: each box is compared with a list of those kept so far. Many: each kept box walks a tree once
and strikes out what it suppresses, a vector of boxes at a time, and a struck box then costs one
bit test. Many boxes with labels are split by class, and each class goes its own way.
"""

from collections.abc import Iterator

import numpy as np

from cuvision._core.dtypes import INDEX, Array
from cuvision._core.suppression import Suppression
from cuvision._cpu.jit import DenseInput, DenseOutput, Input, Static, kernel
from cuvision._cpu.kept import admit
from cuvision._cpu.memory import (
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
from cuvision._cpu.simd import cast, mask_bits, minimum
from cuvision._cpu.sorting import INDEX_MASK, read_indices
from cuvision._cpu.threads import share, spread, threads_for
from cuvision._cpu.tree import FAN, FAN_BITS, find_leaves, plant

_FEW = 256  # kept boxes that the list takes
_BLOCKS = _FEW // LANES
_BATCH = 32  # boxes that are sifted together
_COST_PER_BOX = 30  # nanoseconds


def nms(boxes: Array, scores: Array, labels: Array | None, rule: Suppression) -> Array:
    order = rank(scores)
    if rule.threshold == 1:  # which no overlap exceeds
        return order[: rule.limit] & INDEX_MASK
    keys = NO_LABELS if labels is None else label_keys(labels)
    if rule.limit <= _FEW:
        whole = np.array((0, len(order)), INDEX)
        return order[: _sift(boxes, keys, whole, rule, order, FIELDS[rule.format])].copy()
    # No box affects a better one, so a limit can often be met from the top of the ranking alone.
    candidates = 8 * rule.limit
    while 2 * candidates < len(order):
        kept = _suppress_some(boxes, keys, order[:candidates] & INDEX_MASK, rule)
        if len(kept) == rule.limit:
            return kept
        candidates *= 8
    return _suppress(boxes, keys, order, rule).copy()


def _suppress_some(boxes: Array, keys: Array, chosen: Array, rule: Suppression) -> Array:
    keys = keys[chosen] if len(keys) else keys
    return chosen[_suppress(boxes[chosen], keys, np.arange(len(chosen)), rule)]


def _suppress(boxes: Array, keys: Array, order: Array, rule: Suppression) -> Array:
    """The kept indices. `order`, which this may overwrite, ranks all the boxes."""
    if len(keys):
        return _suppress_by_class(boxes, keys, order & INDEX_MASK, rule)
    nodes, areas, alive, places = plant(boxes, rule.format)
    queue = np.empty(len(nodes), np.int32)
    return order[: _sweep(nodes, areas, places, rule, alive, queue, order, FIELDS[rule.format])]


def _suppress_by_class(boxes: Array, keys: Array, order: Array, rule: Suppression) -> Array:
    members, starts = group_by_label(keys, order)
    sizes = np.diff(starts)
    large = np.flatnonzero(sizes > _FEW)

    def sift(start: int, stop: int) -> None:
        _sift(boxes, NO_LABELS, starts[start : stop + 1], unlimited, members, FIELDS[rule.format])

    def sweep(classes: Iterator[int]) -> None:
        for number in classes:
            own = members[starts[number] : starts[number + 1]]
            kept = _suppress_some(boxes, NO_LABELS, own, rule)
            own[: len(kept)], own[len(kept) :] = kept, -1

    unlimited, in_large = rule._replace(limit=len(order)), int(sizes[large].sum())
    if in_large < len(order):
        spread(sift, 0, len(sizes), (len(order) - in_large) * _COST_PER_BOX)
    share(sweep, large.tolist(), threads_for(in_large * _COST_PER_BOX))
    is_kept = np.zeros(len(order) + 1, bool)  # the spare entry takes the -1s
    is_kept[members] = True
    return order.compress(is_kept[order])[: rule.limit]


@kernel
def _sift(
    boxes: Input,
    keys: Input,
    starts: DenseInput,
    rule: Suppression,
    order: DenseOutput,
    fields: Static,
) -> int:
    """Suppress within each run of `order` that cannot keep too many for the list.

    The run gets its kept indices, then -1s unless it met the limit. Return the last run's count.
    """
    zero = zero_of(boxes)
    kept = local_array(zero, (_BLOCKS, fields, LANES)), local_array(0, (_FEW,))
    batch = local_array(zero, (fields, LANES))
    test = rule.metric, cast(rule.threshold, zero), len(keys) > 0
    count = 0
    for run in range(len(starts) - 1):
        start, stop = peek(starts, (run,)), peek(starts, (run + 1,))
        if minimum(stop - start, rule.limit) > _FEW:
            continue
        count = 0
        for position in range(start, stop):
            lane = (position - start) & (LANES - 1)
            if lane == 0:
                rows = read_indices(order[:stop], position, LANES) * boxes.strides[0]
                store_fields(batch, 0, reader_for(fields)(boxes, rows, rule.format))
            index = peek(order, (position,)) & INDEX_MASK
            label = peek(keys, (index,)) if len(keys) else 0
            store(order, (position,), -1)
            if admit(
                splat_fields(batch, (0, lane), fields, LANES), label, kept, count, test, fields
            ):
                store(order, (start + count,), index)
                count += 1
                if count == rule.limit:
                    break
    return count


@kernel
def _sweep(
    nodes: DenseInput,
    areas: DenseInput,
    places: DenseInput,
    rule: Suppression,
    alive: DenseOutput,
    queue: DenseOutput,
    order: DenseOutput,
    fields: Static,
) -> int:
    """Visit a tree's boxes best first. The kept indices overwrite `order`; return how many."""
    batch = local_array(0, (_BATCH, 2))
    threshold = cast(rule.threshold, zero_of(nodes))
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
            if not peek(alive, (leaf,)) >> lane & 1:
                continue
            store(alive, (leaf,), peek(alive, (leaf,)) ^ 1 << lane)
            store(order, (kept,), peek(batch, (member, 0)))
            kept += 1
            if kept == rule.limit:
                return kept
            shape = splat_fields(nodes, (leaf, 0, lane), fields, FAN)
            start, stop = find_leaves(shape, rule.metric, threshold, (nodes, areas, alive), queue)
            for at in range(start, stop):
                leaf = peek(queue, (at,))
                others, living = load_fields(nodes, (leaf, 0, 0), fields, FAN), peek(alive, (leaf,))
                overlaps = overlap(others, shape, rule.metric, threshold, living)
                store(alive, (leaf,), living & ~mask_bits(overlaps > threshold))
    return kept

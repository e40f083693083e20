"""Greedy NMS, in which each kept box suppresses other boxes a vector at a time.

Among few boxes, a kept box is compared with all that rank below it. Among many, it queries a
`BoxTree`. Many boxes with labels are split by class, and the classes are shared among threads.
"""

from collections.abc import Iterator

import numpy as np

from cuvision._core.dtypes import Array, compute_dtype_for
from cuvision._cpu.jit import DenseInput, DenseOutput, Input, Static, kernel
from cuvision._cpu.radix_sort import INDEX_MASK, read_indices
from cuvision._cpu.simd.memory import (
    gather,
    load,
    load_fields,
    load_scalar,
    local_array,
    splat_fields,
    store,
    store_fields,
    zero_of,
)
from cuvision._cpu.simd.vectors import cast, lowest_bit, mask_bits, minimum
from cuvision._cpu.threads import parallel_for, run_tasks, threads_for
from cuvision._ops.boxes.cpu.any_format import FIELDS, LANES, overlap, reader_for
from cuvision._ops.suppression.cpu.box_tree import (
    FAN_BITS,
    FANOUT,
    LEAVES_PER_CALL,
    BoxTree,
    build_tree,
    find_leaves,
)
from cuvision._ops.suppression.cpu.ranking import NO_LABELS, group_by_label, label_keys, rank
from cuvision._ops.suppression.params import Suppression

_FEW = 1024  # boxes; up to here a tree costs more to build than it saves, even if all are kept
_BLOCKS = _FEW // LANES
_GROUP = 32  # how many ranked boxes are checked at a time, to filter out the suppressed ones
_COST_PER_BOX = 35  # nanoseconds


def nms(boxes: Array, scores: Array, labels: Array | None, rule: Suppression) -> Array:
    order = rank(scores)
    if rule.threshold == 1:  # no overlap is above 1
        return order[: rule.limit] & INDEX_MASK
    keys = NO_LABELS if labels is None else label_keys(labels)
    # A box never affects a higher-ranked box, so the top of the ranking often fills the limit.
    candidates = 8 * rule.limit
    while 2 * candidates < len(order):
        kept = _suppress(boxes, keys, order[:candidates].copy(), rule)
        if len(kept) == rule.limit:
            return kept.copy()
        candidates *= 8
    return _suppress(boxes, keys, order, rule).copy()


def _suppress(boxes: Array, keys: Array, order: Array, rule: Suppression) -> Array:
    """Run NMS on the ranked entries `order`, overwriting them, and return the kept indices."""
    if len(order) <= _FEW:
        return order[: _suppress_runs(boxes, keys, np.array((0, len(order))), rule, order)]
    positions = np.empty(len(boxes), np.int32)
    if not len(keys):
        return order[: _suppress_with_tree(boxes, order, positions, rule)]

    order &= INDEX_MASK
    members, starts = group_by_label(keys, order)
    sizes = starts[1:] - starts[:-1]
    (large,) = (sizes > _FEW).nonzero()

    def small_classes(start: int, stop: int) -> None:
        _suppress_runs(boxes, NO_LABELS, starts[start : stop + 1], rule, members)

    def large_classes(numbers: Iterator[int]) -> None:
        for number in numbers:
            class_members = members[starts[number] : starts[number + 1]]
            class_members[_suppress_with_tree(boxes, class_members, positions, rule) :] = -1

    in_large = int(sizes[large].sum())
    if in_large < len(order):
        parallel_for(small_classes, 0, len(sizes), (len(order) - in_large) * _COST_PER_BOX)
    run_tasks(large_classes, large.tolist(), threads_for(in_large * _COST_PER_BOX))
    is_kept = np.zeros(len(boxes) + 1, bool)  # the -1s in `members` index the extra element
    is_kept[members] = True
    return order.compress(is_kept[order])[: rule.limit]


def _suppress_runs(
    boxes: Array, keys: Array, starts: Array, rule: Suppression, order: Array
) -> int:
    fields = FIELDS[rule.format]
    shapes = np.empty((_BLOCKS, fields, LANES), compute_dtype_for(boxes.dtype))
    return _suppress_short_runs(boxes, keys, starts, rule, shapes, order, fields)


def _suppress_with_tree(boxes: Array, order: Array, positions: Array, rule: Suppression) -> int:
    """Move the kept indices to the front of `order`, and return their count."""
    tree = build_tree(boxes, rule.format, order, positions)
    queue = np.empty(len(tree.nodes), np.int32)
    visited = kept = 0
    while visited < len(order):
        visited, kept = _walk_tree(tree, rule, queue, order, visited, kept, FIELDS[rule.format])
    return kept


@kernel
def _suppress_short_runs(
    boxes: Input,
    keys: Input,
    starts: DenseInput,
    rule: Suppression,
    shapes: DenseOutput,
    order: DenseOutput,
    fields: Static,
) -> int:
    """Run NMS on each run ``order[starts[i]:starts[i + 1]]`` of at most `_FEW` boxes.

    A run is overwritten with its kept indices, padded with -1. Return how many the last run kept.
    """
    alive, labels = local_array(0, (_BLOCKS,)), local_array(0, (_FEW,))
    threshold = cast(rule.threshold, zero_of(shapes))
    kept = 0
    for number in range(len(starts) - 1):
        run = order[load_scalar(starts, (number,)) : load_scalar(starts, (number + 1,))]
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
            while load_scalar(alive, (block,)) and kept < rule.limit:
                lane = lowest_bit(load_scalar(alive, (block,)))
                store(alive, (block,), load_scalar(alive, (block,)) ^ 1 << lane)
                store(run, (kept,), load_scalar(run, (block * LANES + lane,)) & INDEX_MASK)
                kept += 1
                shape = splat_fields(shapes, (block, 0, lane), fields, LANES)
                # Fully suppressed blocks are not skipped: the branch would mispredict too often.
                for later in range(block, blocks):
                    comparable = alive_lanes = load_scalar(alive, (later,))
                    if len(keys):
                        label = load_scalar(labels, (block * LANES + lane,))
                        comparable &= mask_bits(load(labels, (later * LANES,), LANES) == label)
                    others = load_fields(shapes, (later, 0, 0), fields, LANES)
                    overlaps = overlap(others, shape, rule.metric, threshold, comparable)
                    store(
                        alive,
                        (later,),
                        alive_lanes & ~(mask_bits(overlaps > threshold) & comparable),
                    )
        for position in range(kept, len(run)):
            store(run, (position,), -1)
    return kept


@kernel
def _walk_tree(
    tree: BoxTree,
    rule: Suppression,
    queue: DenseOutput,
    order: DenseOutput,
    visited: int,
    kept: int,
    fields: Static,
) -> tuple[int, int]:
    """Resume NMS at ``order[visited]``, and return the new `visited` and `kept` counts.

    The kept indices overwrite the front of `order`. It stops early after `LEAVES_PER_CALL` leaves.
    """
    nodes, areas, alive, positions = tree
    survivors = local_array(0, (_GROUP, 2))
    threshold = cast(rule.threshold, zero_of(nodes))
    leaves = 0
    for first in range(visited, len(order), _GROUP):
        if leaves > LEAVES_PER_CALL:
            return first, kept
        # Filter out suppressed boxes without branching. Most of the survivors will be kept.
        count = 0
        for position in range(first, minimum(first + _GROUP, len(order))):
            index = load_scalar(order, (position,)) & INDEX_MASK
            slot = len(areas) * FANOUT + load_scalar(positions, (index,))
            store(survivors, (count, 0), index)
            store(survivors, (count, 1), slot)
            count += load_scalar(alive, (slot >> FAN_BITS,)) >> (slot & (FANOUT - 1)) & 1
        for member in range(count):
            slot = load_scalar(survivors, (member, 1))
            leaf, lane = slot >> FAN_BITS, slot & (FANOUT - 1)
            if not load_scalar(alive, (leaf,)) >> lane & 1:
                continue
            store(alive, (leaf,), load_scalar(alive, (leaf,)) ^ 1 << lane)
            store(order, (kept,), load_scalar(survivors, (member, 0)))
            kept += 1
            if kept == rule.limit:
                return len(order), kept
            shape = splat_fields(nodes, (leaf, 0, lane), fields, FANOUT)
            start, stop = find_leaves(shape, rule.metric, threshold, tree, queue)
            leaves += stop - start
            for at in range(start, stop):
                leaf = load_scalar(queue, (at,))
                others = load_fields(nodes, (leaf, 0, 0), fields, FANOUT)
                alive_lanes = load_scalar(alive, (leaf,))
                overlaps = overlap(others, shape, rule.metric, threshold, alive_lanes)
                store(alive, (leaf,), alive_lanes & ~mask_bits(overlaps > threshold))
    return len(order), kept

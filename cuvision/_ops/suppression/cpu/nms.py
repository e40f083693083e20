"""NMS in which each box, best first, suppresses other boxes a vector at a time.

Among few boxes, it is compared with all that rank below it. Among many, it searches a `BoxTree`.
Many boxes with labels are split by class, and the classes are shared among threads.
"""

from collections.abc import Iterator
from typing import NamedTuple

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
from cuvision._ops.boxes.cpu.any_format import LANES, fields_for, overlap, reader_for
from cuvision._ops.boxes.cpu.axis_aligned import BOX_FIELDS
from cuvision._ops.suppression.cpu.ranking import NO_LABELS, group_by_label, label_keys, rank
from cuvision._ops.suppression.cpu.tree_nms import NO_OWNERS, set_owners, suppress_with_tree
from cuvision._ops.suppression.params import Suppression

# Up to this many, a tree costs more to build than it saves. Other shapes cost more to compare.
_FEW_BOXES, _FEW_SHAPES = 1024, 256
_BLOCKS = _FEW_BOXES // LANES
_COST_PER_BOX = 35  # nanoseconds


class Runs(NamedTuple):
    """Lists of ranked boxes, each of which is suppressed on its own."""

    order: DenseOutput  # run i is order[starts[i]:starts[i + 1]]
    starts: DenseInput
    keys: Input  # each box's label, or empty if a run's boxes share one
    owners: DenseOutput  # as in `suppress_ranked`


def nms(boxes: Array, scores: Array, labels: Array | None, rule: Suppression) -> Array:
    keys = NO_LABELS if labels is None else label_keys(labels)
    return suppress_ranked(boxes, keys, rank(scores), rule)


def suppress_ranked(
    boxes: Array, keys: Array, order: Array, rule: Suppression, owners: Array = NO_OWNERS
) -> Array:
    """Run NMS on the ranked entries `order`, overwriting them, and return the kept indices.

    Unless `owners` is empty, it gets for each dropped box the index of the box that dropped it.
    """
    if rule.threshold == 1:  # no overlap is above 1
        return order[: rule.limit] & INDEX_MASK
    # A box never affects a higher-ranked box, so the top of the ranking often fills the limit.
    candidates = 8 * rule.limit
    while 2 * candidates < len(order):
        kept = _suppress(boxes, keys, order[:candidates].copy(), rule, owners)
        if len(kept) == rule.limit:
            return kept.copy()
        candidates *= 8
    return _suppress(boxes, keys, order, rule, owners).copy()


def _suppress(boxes: Array, keys: Array, order: Array, rule: Suppression, owners: Array) -> Array:
    fields = fields_for(rule.format, rule.metric)
    few = _FEW_BOXES if fields == BOX_FIELDS else _FEW_SHAPES
    if len(order) <= few:
        whole = Runs(order, np.array((0, len(order))), keys, owners)
        return order[: _suppress_runs(boxes, whole, rule, fields, few)]
    slots = np.empty(len(boxes), np.int32)
    if not len(keys):
        return order[: suppress_with_tree(boxes, order, rule, slots, owners)]

    order &= INDEX_MASK
    members, starts = group_by_label(keys, order)
    sizes = starts[1:] - starts[:-1]
    (large,) = (sizes > few).nonzero()

    def small_classes(start: int, stop: int) -> None:
        runs = Runs(members, starts[start : stop + 1], NO_LABELS, owners)
        _suppress_runs(boxes, runs, rule, fields, few)

    def large_classes(numbers: Iterator[int]) -> None:
        for number in numbers:
            run = members[starts[number] : starts[number + 1]]
            run[suppress_with_tree(boxes, run, rule, slots, owners) :] = -1

    in_large = int(sizes[large].sum())
    if in_large < len(order):
        parallel_for(small_classes, 0, len(sizes), (len(order) - in_large) * _COST_PER_BOX)
    run_tasks(large_classes, large.tolist(), threads_for(in_large * _COST_PER_BOX))
    is_kept = np.zeros(len(boxes) + 1, bool)  # the -1s in `members` index the extra element
    is_kept[members] = True
    return order.compress(is_kept[order])[: rule.limit]


def _suppress_runs(boxes: Array, runs: Runs, rule: Suppression, fields: int, few: int) -> int:
    shapes = np.empty((few // LANES, fields, LANES), compute_dtype_for(boxes.dtype))
    return _suppress_short_runs(boxes, runs, rule, shapes, fields, len(runs.owners) > 0)


@kernel
def _suppress_short_runs(
    boxes: Input,
    runs: Runs,
    rule: Suppression,
    shapes: DenseOutput,
    fields: Static,
    sets_owners: Static,
) -> int:
    """Run NMS on each run whose boxes fit in `shapes`.

    A run is overwritten with its kept indices, padded with -1. Return how many the last run kept.
    """
    order, starts, keys, owners = runs
    alive, labels = local_array(0, (_BLOCKS,)), local_array(0, (_FEW_BOXES,))
    threshold = cast(rule.threshold, zero_of(shapes))
    kept = 0
    for number in range(len(starts) - 1):
        run = order[load_scalar(starts, (number,)) : load_scalar(starts, (number + 1,))]
        if len(run) > len(shapes) * LANES:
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
            # Under the fast rule, a box that was dropped still takes its turn.
            waiting = (1 << minimum(len(run) - block * LANES, LANES)) - 1 if rule.is_fast else 0
            while (waiting | load_scalar(alive, (block,))) and kept < rule.limit:
                own_lanes = load_scalar(alive, (block,))
                lane = lowest_bit(waiting | own_lanes)
                waiting &= ~(1 << lane)
                store(alive, (block,), own_lanes & ~(1 << lane))
                index = load_scalar(run, (block * LANES + lane,)) & INDEX_MASK
                store(run, (kept,), index)
                kept += own_lanes >> lane & 1
                shape = splat_fields(shapes, (block, 0, lane), fields, LANES)
                # Fully suppressed blocks are not skipped: the branch would mispredict too often.
                for later in range(block, blocks):
                    comparable = alive_lanes = load_scalar(alive, (later,))
                    if len(keys):
                        label = load_scalar(labels, (block * LANES + lane,))
                        comparable &= mask_bits(load(labels, (later * LANES,), LANES) == label)
                    others = load_fields(shapes, (later, 0, 0), fields, LANES)
                    overlaps = overlap(others, shape, rule.metric, threshold, comparable)
                    dropped = mask_bits(overlaps > threshold) & comparable
                    store(alive, (later,), alive_lanes & ~dropped)
                    if sets_owners:
                        set_owners(owners, run[later * LANES :], dropped, index)
        for position in range(kept, len(run)):
            store(run, (position,), -1)
    return kept

"""Soft NMS over a `BoxTree` that doubles as a tournament tree of the scores.

Each lane of each node holds the best score under it and that box's index, so the root gives the
next pick. A pick decays the scores in the leaves that it overlaps, and only the ancestors of those
leaves are recomputed. Each class has a tree of its own, and the classes are shared among threads.
"""

import itertools
from typing import NamedTuple

import numpy as np

from cuvision._core.dtypes import INDEX, Array
from cuvision._cpu.jit import DenseInput, DenseOutput, Input, Static, inline, kernel
from cuvision._cpu.radix_sort import INDEX_MASK
from cuvision._cpu.simd.math import exp
from cuvision._cpu.simd.memory import load, load_fields, load_scalar, splat_fields, store, zero_of
from cuvision._cpu.simd.vectors import cast, lane_max, lane_min, mask_bits, where
from cuvision._cpu.threads import parallel_for
from cuvision._ops.boxes.cpu.any_format import fields_for, overlap
from cuvision._ops.boxes.formats import IOU
from cuvision._ops.suppression.cpu.box_tree import (
    FAN_BITS,
    FANOUT,
    BoxTree,
    empty_tree,
    fill_nodes,
    node_counts,
)
from cuvision._ops.suppression.cpu.hilbert_order import hilbert_order
from cuvision._ops.suppression.cpu.ranking import group_by_label, label_keys, rank
from cuvision._ops.suppression.cpu.tree_search import Search, find_leaves, search_for
from cuvision._ops.suppression.params import Decay, negative_score_error

_MAX_UNSORTED = 500  # boxes; up to here, scanning every leaf is faster than sorting
_COST_PER_BOX = 150  # nanoseconds


class Classes(NamedTuple):
    """The boxes by class. Class c has the range ``starts[c]:starts[c + 1]`` of each list."""

    boxes: Input
    scores: Input
    box_format: int
    starts: DenseInput
    members: DenseOutput  # overwritten with the class's picks, padded with -1
    final_scores: DenseOutput  # the score of each pick


class Tournament(NamedTuple):
    """Entry n is node n's winner. The node's FANOUT lanes start at entry ``n * FANOUT + 1``."""

    best_scores: DenseOutput  # minus infinity where no box is left
    best_indices: DenseOutput
    queue: DenseOutput  # for `find_leaves`


def soft_nms(
    boxes: Array, scores: Array, labels: Array | None, box_format: int, decay: Decay
) -> tuple[Array, Array]:
    if decay.score_threshold < 0 and ((scores < 0) & (scores > decay.score_threshold)).any():
        raise negative_score_error()
    count = len(boxes)
    members, final_scores = np.arange(count, dtype=INDEX), np.empty(count, scores.dtype)
    slots = np.empty(count, np.int32)
    if labels is None:
        one_class = Classes(boxes, scores, box_format, np.array((0, count)), members, final_scores)
        picks = _pick_in_classes(one_class, decay, slots, [0, count])
        return members[:picks].copy(), final_scores[:picks].copy()

    members, starts = group_by_label(label_keys(labels), members)

    def work(start: int, stop: int) -> None:
        own_starts = starts[start : stop + 1]
        classes = Classes(boxes, scores, box_format, own_starts, members, final_scores)
        _pick_in_classes(classes, decay, slots, own_starts.tolist())

    parallel_for(work, 0, len(starts) - 1, count * _COST_PER_BOX)
    # Each class's picks fall in score, so ranking them all gives the order of one joint run.
    by_box = np.full(count + 1, -np.inf, scores.dtype)  # the -1s index the extra element
    by_box[members] = final_scores
    picked = np.flatnonzero(by_box[:count] > -np.inf)
    picked = picked[rank(by_box[picked]) & INDEX_MASK]
    return picked, by_box[picked]


def _pick_in_classes(classes: Classes, decay: Decay, slots: Array, starts: list[int]) -> int:
    """Run soft NMS on each class, and return the last one's number of picks."""
    fields, largest = fields_for(classes.box_format, IOU), 0
    for start, stop in itertools.pairwise(starts):
        largest = max(largest, stop - start)
        if stop - start > _MAX_UNSORTED:
            hilbert_order(classes.boxes, classes.box_format, fields, classes.members[start:stop])
    tree = empty_tree(classes.boxes, largest, fields, slots)
    entries = len(tree.alive) * FANOUT + 1
    tournament = Tournament(
        np.empty(entries, classes.scores.dtype),
        np.empty(entries, np.int32),
        np.empty(len(tree.alive), np.int32),
    )
    search, number, picks = search_for(fields, IOU, decay.iou_threshold), 0, 0
    while number < len(starts) - 1:
        number, picks = _resume(classes, tree, tournament, decay, search, number, picks, fields)
    return picks


@kernel
def _resume(
    classes: Classes,
    room: BoxTree,
    tournament: Tournament,
    decay: Decay,
    search: Search,
    first_class: int,
    picks: int,
    fields: Static,
) -> tuple[int, int]:
    """Go on after `picks` picks in `first_class`, and return the same two for where it stopped.

    It stops early after the search's `nodes_per_call`. `room` fits the largest class.
    """
    best_scores, best_indices, _ = tournament
    work = 0
    for number in range(first_class, len(classes.starts) - 1):
        start = load_scalar(classes.starts, (number,))
        members = classes.members[start : load_scalar(classes.starts, (number + 1,))]
        branches, leaves = node_counts(len(members))
        alive = room.alive[: branches + leaves]
        tree = BoxTree(room.branches[:branches], room.leaves[:leaves], alive, room.slots)
        if number > first_class or not picks:
            if work > search.nodes_per_call:
                return number, 0
            fill_nodes(classes.boxes, classes.box_format, members, tree, fields, 0, len(alive))
            _fill_tournament(classes.scores, members, tree, decay.score_threshold, tournament)
            picks = 0
        while load_scalar(best_scores, (0,)) > decay.score_threshold:
            index = load_scalar(best_indices, (0,))
            store(members, (picks,), index)
            store(classes.final_scores, (start + picks,), load_scalar(best_scores, (0,)))
            picks += 1
            work += _decay_around(index, tree, tournament, decay, search, fields)
            if work > search.nodes_per_call:
                return number, picks
        for position in range(picks, len(members)):
            store(members, (position,), -1)
    return len(classes.starts) - 1, picks


@inline
def _update_best(node: int, best_scores: Array, best_indices: Array) -> None:
    """Set a node's winner to the best of its lanes. A tie goes to the lower box index."""
    scores = load(best_scores, (node * FANOUT + 1,), FANOUT)
    top = lane_max(scores)
    store(best_scores, (node,), top)
    indices = load(best_indices, (node * FANOUT + 1,), FANOUT)
    store(best_indices, (node,), lane_min(where(scores == top, indices, INDEX_MASK)))


@inline
def _fill_tournament(
    scores: Array, members: Array, tree: BoxTree, threshold: float, tournament: Tournament
) -> None:
    """Enter each member whose score is above `threshold`, and find every node's winner."""
    best_scores, best_indices, _ = tournament
    for entry in range(len(tree.alive) * FANOUT + 1):
        store(best_scores, (entry,), -np.inf)
        store(best_indices, (entry,), 0)
    for slot in range(len(members)):
        index = load_scalar(members, (slot,)) & INDEX_MASK
        entry, score = len(tree.branches) * FANOUT + slot + 1, load_scalar(scores, (index,))
        store(best_scores, (entry,), score if score > threshold else -np.inf)
        store(best_indices, (entry,), index)
    for node in range(len(tree.alive) - 1, -1, -1):
        _update_best(node, best_scores, best_indices)


@inline
def _decay_around(
    index: int, tree: BoxTree, tournament: Tournament, decay: Decay, search: Search, fields: int
) -> int:
    """Take a box out of the tournament, and decay those it overlaps. Return the nodes visited."""
    branches, leaves, alive, slots = tree
    best_scores, best_indices, queue = tournament
    threshold, slot = cast(decay.iou_threshold, zero_of(leaves)), load_scalar(slots, (index,))
    store(best_scores, (len(branches) * FANOUT + slot + 1,), -np.inf)
    shape = splat_fields(leaves, (slot >> FAN_BITS, 0, slot & (FANOUT - 1)), fields, FANOUT)
    first_leaf, end = find_leaves(shape, search, tree, queue)
    for at in range(first_leaf, end):
        node = load_scalar(queue, (at,))
        scores = load(best_scores, (node * FANOUT + 1,), FANOUT)
        decays = scores > decay.score_threshold
        store(alive, (node,), mask_bits(decays))
        if not mask_bits(decays):
            continue
        others = load_fields(leaves, (node - len(branches), 0, 0), fields, FANOUT)
        overlaps = overlap(others, shape, IOU, threshold, mask_bits(decays))
        decays &= overlaps > threshold
        if not mask_bits(decays):
            continue
        iou = cast(overlaps, scores)
        factor = 1 - iou if decay.is_linear else exp(0 - iou * iou / decay.sigma)
        scores = where(decays, scores * factor, scores)
        scores = where(scores > decay.score_threshold, scores, -np.inf)
        store(best_scores, (node * FANOUT + 1,), scores)
        _update_best(node, best_scores, best_indices)

    for at in range(first_leaf - 1, 0, -1):
        _update_best(load_scalar(queue, (at,)), best_scores, best_indices)
    node = len(branches) + (slot >> FAN_BITS)
    while node >= 0:  # the picked box's leaf and its ancestors, which the search may have missed
        _update_best(node, best_scores, best_indices)
        node = (node - 1) >> FAN_BITS
    return end

"""Soft NMS over a `BoxTree` that doubles as a tournament tree of the scores.

Each lane of each node holds the best score under it and that box's index, so the root gives the
next pick. A pick decays the scores in the leaves that it overlaps, and only the ancestors of those
leaves are recomputed.
"""

from typing import NamedTuple

import numpy as np

from cuvision._core.dtypes import INDEX, Array
from cuvision._cpu.jit import DenseInput, DenseOutput, Input, Static, inline, kernel
from cuvision._cpu.radix_sort import INDEX_MASK
from cuvision._cpu.simd.math import exp_of_negative
from cuvision._cpu.simd.memory import load, load_fields, load_scalar, splat_fields, store, zero_of
from cuvision._cpu.simd.vectors import cast, lane_max, lane_min, mask_bits, where
from cuvision._ops.boxes.cpu.any_format import FIELDS, overlap
from cuvision._ops.boxes.formats import IOU
from cuvision._ops.suppression.cpu.box_tree import (
    FAN_BITS,
    FANOUT,
    LEAVES_PER_CALL,
    BoxTree,
    build_tree,
    find_leaves,
)
from cuvision._ops.suppression.cpu.ranking import NO_LABELS, label_keys
from cuvision._ops.suppression.params import Decay, negative_score_error


class Tournament(NamedTuple):
    """Entry n is node n's winner. The node's FANOUT lanes start at entry ``n * FANOUT + 1``."""

    best_scores: DenseOutput  # minus infinity where no box is left
    best_indices: DenseOutput
    lane_labels: DenseOutput  # the label keys of the leaves' lanes; empty if there are no labels


def soft_nms(
    boxes: Array, scores: Array, labels: Array | None, box_format: int, decay: Decay
) -> tuple[Array, Array]:
    if decay.score_threshold < 0 and ((scores < 0) & (scores > decay.score_threshold)).any():
        raise negative_score_error()
    positions = np.empty(len(boxes), np.int32)
    tree = build_tree(boxes, box_format, np.arange(len(boxes)), positions)
    keys = NO_LABELS if labels is None else label_keys(labels)
    entries = len(tree.nodes) * FANOUT + 1
    tournament = Tournament(
        np.empty(entries, scores.dtype),
        np.empty(entries, np.int32),
        np.empty(entries if len(keys) else 0, INDEX),
    )
    _fill_tournament(scores, keys, positions, len(tree.areas), decay.score_threshold, tournament)

    picked, final_scores = np.empty(len(boxes), INDEX), np.empty(len(boxes), scores.dtype)
    queue, count, is_done = np.empty(len(tree.nodes), np.int32), 0, False
    while not is_done:
        count, is_done = _pick(
            tree, tournament, decay, queue, picked, final_scores, count, FIELDS[box_format]
        )
    return picked[:count].copy(), final_scores[:count].copy()


@inline
def _update_best(node: int, best_scores: Array, best_indices: Array) -> None:
    """Set a node's winner to the best of its lanes. A tie goes to the lower box index."""
    scores = load(best_scores, (node * FANOUT + 1,), FANOUT)
    top = lane_max(scores)
    store(best_scores, (node,), top)
    indices = load(best_indices, (node * FANOUT + 1,), FANOUT)
    store(best_indices, (node,), lane_min(where(scores == top, indices, INDEX_MASK)))


@kernel
def _fill_tournament(
    scores: Input,
    keys: Input,
    positions: DenseInput,
    branches: int,
    threshold: float,
    tournament: Tournament,
) -> None:
    """Enter each box whose score is above `threshold`, and find every node's winner."""
    best_scores, best_indices, lane_labels = tournament
    for entry in range(len(best_scores)):
        store(best_scores, (entry,), -np.inf)
        store(best_indices, (entry,), 0)
    for index in range(len(scores)):
        entry = branches * FANOUT + load_scalar(positions, (index,)) + 1
        score = load_scalar(scores, (index,))
        store(best_scores, (entry,), score if score > threshold else -np.inf)
        store(best_indices, (entry,), index)
        if len(keys):
            store(lane_labels, (entry,), load_scalar(keys, (index,)))
    for node in range(len(best_scores) // FANOUT - 1, -1, -1):
        _update_best(node, best_scores, best_indices)


@kernel
def _pick(
    tree: BoxTree,
    tournament: Tournament,
    decay: Decay,
    queue: DenseOutput,
    picked: DenseOutput,
    final_scores: DenseOutput,
    count: int,
    fields: Static,
) -> tuple[int, bool]:
    """Resume after `count` picks. Return the new count, and whether no box is left.

    It stops early after `LEAVES_PER_CALL` leaves.
    """
    nodes, areas, alive, positions = tree
    best_scores, best_indices, lane_labels = tournament
    threshold = cast(decay.iou_threshold, zero_of(nodes))
    leaves = 0
    while load_scalar(best_scores, (0,)) > decay.score_threshold:
        if leaves > LEAVES_PER_CALL:
            return count, False
        index = load_scalar(best_indices, (0,))
        store(picked, (count,), index)
        store(final_scores, (count,), load_scalar(best_scores, (0,)))
        count += 1
        slot = len(areas) * FANOUT + load_scalar(positions, (index,))
        node = slot >> FAN_BITS
        store(best_scores, (slot + 1,), -np.inf)

        shape = splat_fields(nodes, (node, 0, slot & (FANOUT - 1)), fields, FANOUT)
        branches, end = find_leaves(shape, IOU, threshold, tree, queue)
        leaves += end - branches
        for at in range(branches, end):
            leaf = load_scalar(queue, (at,))
            scores = load(best_scores, (leaf * FANOUT + 1,), FANOUT)
            decays = scores > decay.score_threshold
            store(alive, (leaf,), mask_bits(decays))
            if len(lane_labels):
                label = load_scalar(lane_labels, (slot + 1,))
                decays &= load(lane_labels, (leaf * FANOUT + 1,), FANOUT) == label
            if not mask_bits(decays):
                continue
            others = load_fields(nodes, (leaf, 0, 0), fields, FANOUT)
            overlaps = overlap(others, shape, IOU, threshold, mask_bits(decays))
            decays &= overlaps > threshold
            if not mask_bits(decays):
                continue
            iou = cast(overlaps, scores)
            factor = 1 - iou if decay.is_linear else exp_of_negative(0 - iou * iou / decay.sigma)
            scores = where(decays, scores * factor, scores)
            scores = where(scores > decay.score_threshold, scores, -np.inf)
            store(best_scores, (leaf * FANOUT + 1,), scores)
            _update_best(leaf, best_scores, best_indices)

        for at in range(branches - 1, 0, -1):
            _update_best(load_scalar(queue, (at,)), best_scores, best_indices)
        while node >= 0:  # the picked box's leaf and its ancestors, which the query may have missed
            _update_best(node, best_scores, best_indices)
            node = (node - 1) >> FAN_BITS
    return count, True

"""Soft NMS over a tree of boxes, which is also a tournament of their scores.

Each lane of each node holds the best score below it and that box's index. A pick lowers the scores
in the leaves that it meets, and only the nodes above those play again.
"""

import numpy as np

from cuvision._core.boxes import IOU
from cuvision._core.dtypes import INDEX, Array
from cuvision._core.suppression import Decay, negative_score_error
from cuvision._cpu.functions import exp_of_negative
from cuvision._cpu.jit import DenseInput, DenseOutput, Input, Static, inline, kernel
from cuvision._cpu.memory import load, load_fields, peek, splat_fields, store, zero_of
from cuvision._cpu.ranking import NO_LABELS, label_keys
from cuvision._cpu.shapes import FIELDS, overlap
from cuvision._cpu.simd import cast, greatest, least, mask_bits, where
from cuvision._cpu.sorting import INDEX_MASK
from cuvision._cpu.tree import FAN, FAN_BITS, LEAVES_PER_CALL, find_leaves, plant


def soft_nms(
    boxes: Array, scores: Array, labels: Array | None, box_format: int, decay: Decay
) -> tuple[Array, Array]:
    if decay.score_threshold < 0 and ((scores < 0) & (scores > decay.score_threshold)).any():
        raise negative_score_error()
    places = np.empty(len(boxes), np.int32)
    nodes, areas, alive = plant(boxes, box_format, np.arange(len(boxes)), places)
    keys = NO_LABELS if labels is None else label_keys(labels)
    # Entry n is the best of node n, so a node's lanes are the FAN entries from ``n * FAN + 1`` on.
    entries = len(nodes) * FAN + 1
    best, owners = np.empty(entries, scores.dtype), np.empty(entries, np.int32)
    classes = np.empty(entries if len(keys) else 0, INDEX)
    _seed(scores, keys, places, len(areas), decay.score_threshold, best, owners, classes)

    picked, final = np.empty(len(boxes), INDEX), np.empty(len(boxes), scores.dtype)
    queue, count, is_done = np.empty(len(nodes), np.int32), 0, False
    while not is_done:
        count, is_done = _pick(
            nodes, areas, places, classes, decay, best, owners, alive, queue, picked, final, count,
            FIELDS[box_format],
        )  # fmt: skip
    return picked[:count].copy(), final[:count].copy()


@inline
def _play(node: int, best: Array, owners: Array) -> None:
    scores = load(best, (node * FAN + 1,), FAN)
    top = greatest(scores)
    store(best, (node,), top)
    rivals = load(owners, (node * FAN + 1,), FAN)
    store(owners, (node,), least(where(scores == top, rivals, INDEX_MASK)))


@kernel
def _seed(
    scores: Input,
    keys: Input,
    places: DenseInput,
    branches: int,
    threshold: float,
    best: DenseOutput,
    owners: DenseOutput,
    classes: DenseOutput,
) -> None:
    """Enter the boxes in the tournament. One that is out scores minus infinity."""
    for entry in range(len(best)):
        store(best, (entry,), -np.inf)
        store(owners, (entry,), 0)
    for index in range(len(scores)):
        entry, score = branches * FAN + peek(places, (index,)) + 1, peek(scores, (index,))
        store(best, (entry,), score if score > threshold else -np.inf)
        store(owners, (entry,), index)
        if len(keys):
            store(classes, (entry,), peek(keys, (index,)))
    for node in range(len(best) // FAN - 1, -1, -1):
        _play(node, best, owners)


@kernel
def _pick(
    nodes: DenseInput,
    areas: DenseInput,
    places: DenseInput,
    classes: DenseInput,
    decay: Decay,
    best: DenseOutput,
    owners: DenseOutput,
    alive: DenseOutput,
    queue: DenseOutput,
    picked: DenseOutput,
    final: DenseOutput,
    count: int,
    fields: Static,
) -> tuple[int, bool]:
    """Go on from `count` picks for a while. Return how many there are, and whether that is all."""
    threshold = cast(decay.iou_threshold, zero_of(nodes))
    leaves = 0
    while peek(best, (0,)) > decay.score_threshold:
        if leaves > LEAVES_PER_CALL:
            return count, False
        index = peek(owners, (0,))
        store(picked, (count,), index)
        store(final, (count,), peek(best, (0,)))
        count += 1
        slot = len(areas) * FAN + peek(places, (index,))
        home = slot >> FAN_BITS
        store(best, (slot + 1,), -np.inf)

        shape = splat_fields(nodes, (home, 0, slot & (FAN - 1)), fields, FAN)
        branches, end = find_leaves(shape, IOU, threshold, (nodes, areas, alive), queue)
        leaves += end - branches
        for at in range(branches, end):
            leaf = peek(queue, (at,))
            scores = load(best, (leaf * FAN + 1,), FAN)
            is_rival = scores > decay.score_threshold
            store(alive, (leaf,), mask_bits(is_rival))
            if len(classes):
                is_rival &= load(classes, (leaf * FAN + 1,), FAN) == peek(classes, (slot + 1,))
            if not mask_bits(is_rival):
                continue
            others = load_fields(nodes, (leaf, 0, 0), fields, FAN)
            overlaps = overlap(others, shape, IOU, threshold, mask_bits(is_rival))
            is_rival &= overlaps > threshold
            if not mask_bits(is_rival):
                continue
            iou = cast(overlaps, scores)
            factor = 1 - iou if decay.is_linear else exp_of_negative(0 - iou * iou / decay.sigma)
            scores = where(is_rival, scores * factor, scores)
            store(best, (leaf * FAN + 1,), where(scores > decay.score_threshold, scores, -np.inf))
            _play(leaf, best, owners)

        for at in range(branches - 1, 0, -1):
            _play(peek(queue, (at,)), best, owners)
        while home >= 0:  # which the walk may not have met
            _play(home, best, owners)
            home = (home - 1) >> FAN_BITS
    return count, True

"""The best (box, class) pairs of one image's [N, C] scores, found without sorting them all.

A pair is encoded as the number ``n * C + c``. Scores are read in memory order. Where there is an
objectness, a pair's score is the product, and only boxes whose objectness passes are read.
"""

from typing import Any, NamedTuple

import numpy as np

from cuvision._core.dtypes import Array
from cuvision._cpu.jit import DenseInput, Input, chooser, inline
from cuvision._cpu.radix_sort import INDEX_BITS, INDEX_MASK, sort_inline
from cuvision._cpu.simd.math import descending_key
from cuvision._cpu.simd.memory import (
    load,
    load_first,
    load_scalar,
    local_array,
    prefetch,
    store,
    zero_of,
)
from cuvision._cpu.simd.vectors import (
    Vector,
    cast,
    highest_bit,
    lane_max,
    lane_numbers,
    lowest_bit,
    mask_bits,
    maximum,
    minimum,
    splat,
    where,
)

# The kinds of scan. The candidates are ALL pairs or only each box's BEST, and the scores are read
# box by box or class by class.
ALL_BY_BOX, ALL_BY_CLASS, BEST_BY_BOX, BEST_BY_CLASS = range(4)

_LANES = 32
_TILE = 2048  # boxes whose best classes are tracked together
_PREFETCH_BYTES = 2048  # how far ahead; the hardware prefetcher starts afresh on each page


class Scores(NamedTuple):
    """A batch's scores, or with no batch axis, an image's."""

    values: Input  # [B, N, C]
    objectness: Input  # [B, N], or [B, 0] if there is none
    thresholds: DenseInput  # see `threshold_table`; empty if all the classes share one
    min_score: float  # no lower score passes


def threshold_table(thresholds: Array) -> Array:
    """Each class's threshold, repeated so that a vector can be loaded from any class on."""
    return np.resize(thresholds, len(thresholds) + _LANES)


def scan_for(scores: Scores, multi_label: bool) -> int:
    """The kind of scan for a batch. Reading class by class suits a YOLO head."""
    _, boxes, classes = scores.values.shape
    _, box_step, class_step = scores.values.strides
    by_class = boxes > 1 and (classes < 8 or abs(box_step) < abs(class_step))
    by_class = by_class and not scores.objectness.size
    if not multi_label:
        return BEST_BY_CLASS if by_class else BEST_BY_BOX
    is_dense = classes > 1 and box_step == classes * class_step
    return ALL_BY_CLASS if by_class and not is_dense else ALL_BY_BOX


def buffer_length(wanted: int, boxes: int, classes: int, multi_label: bool) -> int:
    """How long the buffers of `best_pairs` must be."""
    return min(4 * wanted, boxes * classes) + _LANES if multi_label else boxes


@inline
def score_of(scores: Scores, pair: int) -> Any:
    box, label = divmod(pair, scores.values.shape[1])
    score = load_scalar(scores.values, (box, label))
    return score * load_scalar(scores.objectness, (box,)) if len(scores.objectness) else score


@inline
def best_pairs(
    scores: Scores, wanted: int, found: Array, spare: Array, scan: int
) -> tuple[int, bool]:
    """Find the best `wanted` candidates, and sort them best first.

    `found` and `spare` are the radix sort's two buffers. Return the number of candidates, and
    whether they ended up in `spare`.
    """
    boxes, classes = scores.values.shape
    box_step, class_step = scores.values.strides
    by_class = (scan == ALL_BY_CLASS) | (scan == BEST_BY_CLASS)
    if by_class:
        lines = (classes, boxes, class_step, box_step, 1, classes)
    elif box_step == classes * class_step and not len(scores.objectness):
        lines = (1, boxes * classes, 0, class_step, 0, 1)
    else:
        lines = (boxes, classes, box_step, class_step, classes, 1)

    cutoff = cast(scores.min_score, zero_of(scores.values)), np.int64(INDEX_MASK)
    position = count = 0
    is_swapped = False
    while True:
        position, count = _scanner_for(scan)(scores, lines, cutoff, position, count, found)
        if scan >= BEST_BY_BOX and len(scores.thresholds):
            count = _keep_above_own_thresholds(scores, found[:count])
        # Stable sorts, least significant key first: by pair (-1) unless the scan was in pair order,
        # by the low half of the score's key (0) for float64, and by its high half (32).
        for shift in (-1, 0, 32):
            is_needed = scan == ALL_BY_CLASS if shift < 0 else scores.values.itemsize == 8
            if not is_needed and shift != 32:
                continue
            for index in range(count):
                key = pair = load_scalar(found, (index,)) & INDEX_MASK
                if shift >= 0:
                    key = descending_key(score_of(scores, pair)) >> shift & 0xFFFF_FFFF
                store(found, (index,), key << INDEX_BITS | pair)
            key_bits = highest_bit(boxes * classes) + 1 if shift < 0 else 32
            if sort_inline(found[:count], spare[:count], key_bits):
                found, spare, is_swapped = spare, found, not is_swapped
        count = minimum(count, wanted)
        if position == boxes * classes:
            return count, is_swapped
        # The buffer was full. From here on, a pair must beat the worst of those just retained.
        pair = load_scalar(found, (count - 1,)) & INDEX_MASK
        cutoff = score_of(scores, pair), pair


@inline
def _load_scores(scores: Array, at: int, step: int, count: int, prefetch_bytes: int) -> Vector:
    """Load up to `count` scores, `step` bytes apart, from byte `at`. The other lanes are NaN.

    A full, contiguous load also prefetches the scores that are `prefetch_bytes` bytes further on.
    """
    if step == scores.itemsize and count >= _LANES:
        for line in range(0, _LANES * scores.itemsize, 64):
            prefetch(scores, at + prefetch_bytes + line)
        return load(scores, at, _LANES)
    count = minimum(count, _LANES)
    if step == scores.itemsize:
        run = load_first(scores, at, count, _LANES)
    else:
        lanes = local_array(zero_of(scores), (_LANES,))
        for lane in range(count):
            store(lanes, (lane,), load_scalar(scores, at + lane * step))
        run = load(lanes, (0,), _LANES)
    return where(cast(lane_numbers(_LANES), np.int32(0)) < count, run, np.nan)


@inline
def _next_confident(scores: Scores, box: int) -> tuple[int, Any]:
    """The first box from `box` on whose objectness passes, and the factor on its scores.

    With no objectness, that is `box` and 1. Only then can the lines of a scan be other than boxes.
    """
    for later in range(box, len(scores.objectness)):
        weight = load_scalar(scores.objectness, (later,))
        if weight >= scores.min_score:
            return later, weight
    return maximum(box, len(scores.objectness)), cast(1, zero_of(scores.values))


@inline
def _keep_above_own_thresholds(scores: Scores, pairs: Array) -> int:
    """Move the pairs that pass their class's threshold to the front, and return their count."""
    count = 0
    for position in range(len(pairs)):
        pair = load_scalar(pairs, (position,))
        box, label = divmod(pair, scores.values.shape[1])
        least = score_of(scores, pair)
        if len(scores.objectness):
            least = minimum(least, load_scalar(scores.objectness, (box,)))
        store(pairs, (count,), pair)
        count += least > load_scalar(scores.thresholds, (label,))
    return count


@inline
def _collect(
    scores: Scores,
    lines: tuple[int, ...],
    cutoff: tuple[Any, Any],
    position: int,
    count: int,
    found: Array,
) -> tuple[int, int]:
    """Resume the scan at `position`, appending the pairs that beat `cutoff`, until `found` is full.

    `cutoff` is a (score, pair). `lines` describes the scores as a 2-D array: the number of lines
    and their length, the steps between lines and between scores in bytes, and the same two steps in
    pair numbers. Return the new position and count.
    """
    line_count, length, line_bytes, score_bytes, line_pairs, score_pairs = lines
    values, objectness, thresholds, _ = scores
    line, first = divmod(position, length)
    line, weight = _next_confident(scores, line)
    while line < line_count:
        for index in range(first, length, _LANES):
            at = line * line_bytes + index * score_bytes
            run = _load_scores(values, at, score_bytes, length - index, _PREFETCH_BYTES) * weight
            passing = mask_bits(run >= cutoff[0])
            if passing and len(thresholds):
                label = (line * line_pairs + index * score_pairs) % values.shape[1]
                if score_pairs == 1:
                    bounds = load(thresholds, (label,), _LANES)
                else:
                    bounds = splat(load_scalar(thresholds, (label,)), _LANES)
                passing &= mask_bits((minimum(run, weight) if len(objectness) else run) > bounds)
            if not passing:
                continue
            if count + _LANES > len(found):
                return line * length + index, count
            above = mask_bits(run > cutoff[0])
            while passing:
                lane = lowest_bit(passing)
                pair = line * line_pairs + (index + lane) * score_pairs
                store(found, (count,), pair)
                count += above >> lane & 1 | (pair < cutoff[1])
                passing &= passing - 1
        (line, weight), first = _next_confident(scores, line + 1), 0
    return line * length, count


@inline
def _best_across_boxes(
    scores: Scores,
    lines: tuple[int, ...],
    cutoff: tuple[Any, Any],
    position: int,
    count: int,
    found: Array,
) -> tuple[int, int]:
    """List each box's best pair, with a box in each lane and a loop over the classes."""
    boxes, classes = scores.values.shape
    box_step, class_step = scores.values.strides
    best, labels = local_array(cutoff[0], (_TILE,)), local_array(np.int32(0), (_TILE,))
    for first in range(0, boxes, _TILE):
        length = minimum(boxes - first, _TILE)
        for box in range(0, length, _LANES):
            store(best, (box,), splat(cutoff[0], _LANES))
            store(labels, (box,), splat(np.int32(-1), _LANES))
        for label in range(classes - 1, -1, -1):  # so that a tie goes to the lower class
            for box in range(0, length, _LANES):
                at = (first + box) * box_step + label * class_step
                run = _load_scores(scores.values, at, box_step, length - box, -class_step)
                so_far = load(best, (box,), _LANES)
                if mask_bits(run >= so_far):
                    store(best, (box,), maximum(run, so_far))
                    chosen = where(run >= so_far, np.int32(label), load(labels, (box,), _LANES))
                    store(labels, (box,), chosen)
        for box in range(length):
            label = load_scalar(labels, (box,))
            store(found, (count,), (first + box) * classes + label)
            count += label >= 0
    return boxes * classes, count


@inline
def _best_within_boxes(
    scores: Scores,
    lines: tuple[int, ...],
    cutoff: tuple[Any, Any],
    position: int,
    count: int,
    found: Array,
) -> tuple[int, int]:
    """List each box's best pair, one box at a time, with a class in each lane."""
    boxes, classes = scores.values.shape
    box_step, class_step = scores.values.strides
    box, weight = _next_confident(scores, 0)
    while box < boxes:
        best, label = cutoff[0], -1
        for first in range(0, classes, _LANES):
            at = box * box_step + first * class_step
            run = _load_scores(scores.values, at, class_step, classes - first, _PREFETCH_BYTES)
            run = run * weight
            if mask_bits(run >= best):
                top = lane_max(maximum(run, best))
                if label < 0 or top > best:
                    best, label = top, first + lowest_bit(mask_bits(run == top))
        store(found, (count,), box * classes + label)
        count += label >= 0
        box, weight = _next_confident(scores, box + 1)
    return boxes * classes, count


_scanner_for = chooser(
    {
        ALL_BY_BOX: _collect,
        ALL_BY_CLASS: _collect,
        BEST_BY_BOX: _best_within_boxes,
        BEST_BY_CLASS: _best_across_boxes,
    }
)

"""The best (box, class) pairs of one image's [N, C] scores, found without sorting them all.

A pair is the number ``n * C + c``. Scores are read in the order in which they lie in memory.
"""

from typing import Any

import numpy as np

from cuvision._core.dtypes import Array
from cuvision._core.suppression import Selection
from cuvision._cpu.jit import chooser, inline
from cuvision._cpu.memory import (
    load,
    load_first,
    local_array,
    peek,
    prefetch,
    store,
    zero_of,
)
from cuvision._cpu.ranking import falling_key
from cuvision._cpu.simd import (
    Vector,
    cast,
    greatest,
    highest_bit,
    lane_numbers,
    lowest_bit,
    mask_bits,
    maximum,
    minimum,
    splat,
    where,
)
from cuvision._cpu.sorting import INDEX_BITS, INDEX_MASK, sort_inline

# Whether all pairs are candidates or each box's best, and the order in which scores are read.
ALL_BY_BOX, ALL_BY_CLASS, BEST_BY_BOX, BEST_BY_CLASS = range(4)

_LANES = 32
_TILE = 2048  # boxes whose best classes are tracked together
_AHEAD = 2048  # bytes to prefetch; the hardware starts afresh on each page


def scan_for(scores: Array, multi_label: bool) -> int:
    """How to read [B, N, C] scores. One class of many boxes at a time suits a YOLO head."""
    _, boxes, classes = scores.shape
    _, box_step, class_step = scores.strides
    by_class = boxes > 1 and (classes < 8 or abs(box_step) < abs(class_step))
    if not multi_label:
        return BEST_BY_CLASS if by_class else BEST_BY_BOX
    is_dense = classes > 1 and box_step == classes * class_step
    return ALL_BY_CLASS if by_class and not is_dense else ALL_BY_BOX


def room_for(wanted: int, boxes: int, classes: int, multi_label: bool) -> int:
    """How long the buffers of `best_pairs` must be."""
    return min(4 * wanted, boxes * classes) + _LANES if multi_label else boxes


@inline
def best_pairs(
    scores: Array, selection: Selection, wanted: int, found: Array, spare: Array, scan: int
) -> tuple[int, bool]:
    """Sort out the best `wanted` candidates. Return how many, and whether they are in `spare`."""
    boxes, classes = scores.shape
    box_step, class_step = scores.strides
    by_class = scan in (ALL_BY_CLASS, BEST_BY_CLASS)
    if by_class:
        lines = (classes, boxes, class_step, box_step, 1, classes)
    elif box_step == classes * class_step:
        lines = (1, boxes * classes, 0, class_step, 0, 1)
    else:
        lines = (boxes, classes, box_step, class_step, classes, 1)

    worst = cast(selection.least_score, zero_of(scores)), np.int64(INDEX_MASK)
    position = count = 0
    is_swapped = False
    while True:
        position, count = _scanner_for(scan)(scores, lines, worst, position, count, found)
        # By pair unless they are in order, then by the two halves of a score's key.
        for shift in (-1, 0, 32):
            is_needed = scan == ALL_BY_CLASS if shift < 0 else scores.itemsize == 8
            if not is_needed and shift != 32:
                continue
            for place in range(count):
                key = pair = peek(found, (place,)) & INDEX_MASK
                if shift >= 0:
                    key = falling_key(peek(scores, divmod(pair, classes))) >> shift & 0xFFFF_FFFF
                store(found, (place,), key << INDEX_BITS | pair)
            key_bits = highest_bit(boxes * classes) + 1 if shift < 0 else 32
            if sort_inline(found[:count], spare[:count], key_bits):
                found, spare, is_swapped = spare, found, not is_swapped
        count = minimum(count, wanted)
        if position == boxes * classes:
            return count, is_swapped
        # The buffer was full. From here on a pair must beat the worst of the best so far.
        pair = peek(found, (count - 1,)) & INDEX_MASK
        worst = peek(scores, divmod(pair, classes)), pair


@inline
def _load_run(scores: Array, at: int, step: int, count: int, ahead: int) -> Vector:
    """`count` scores that are `step` bytes apart. Any lanes beyond them are NaN.

    Those `ahead` bytes on are prefetched.
    """
    if step == scores.itemsize and count >= _LANES:
        for line in range(0, _LANES * scores.itemsize, 64):
            prefetch(scores, at + ahead + line)
        return load(scores, at, _LANES)
    count = minimum(count, _LANES)
    if step == scores.itemsize:
        run = load_first(scores, at, count, _LANES)
    else:
        lanes = local_array(zero_of(scores), (_LANES,))
        for lane in range(count):
            store(lanes, (lane,), peek(scores, at + lane * step))
        run = load(lanes, (0,), _LANES)
    return where(cast(lane_numbers(_LANES), np.int32(0)) < count, run, np.nan)


@inline
def _collect(
    scores: Array,
    lines: tuple[int, ...],
    worst: tuple[Any, Any],
    position: int,
    count: int,
    found: Array,
) -> tuple[int, int]:
    """Add pairs that beat the `worst` score and pair, from `position` on, until `found` is full.

    `lines` are their number and length, then what a line and a place in it count for in bytes and
    in pairs. Return the new position and count.
    """
    number, length, line_bytes, place_bytes, line_pairs, place_pairs = lines
    line, first = divmod(position, length)
    while line < number:
        for place in range(first, length, _LANES):
            at = line * line_bytes + place * place_bytes
            run = _load_run(scores, at, place_bytes, length - place, _AHEAD)
            passing = mask_bits(run >= worst[0])
            if not passing:
                continue
            if count + _LANES > len(found):
                return line * length + place, count
            above = mask_bits(run > worst[0])
            while passing:
                lane = lowest_bit(passing)
                pair = line * line_pairs + (place + lane) * place_pairs
                store(found, (count,), pair)
                count += above >> lane & 1 | (pair < worst[1])
                passing &= passing - 1
        line, first = line + 1, 0
    return line * length, count


@inline
def _best_across_boxes(
    scores: Array,
    lines: tuple[int, ...],
    worst: tuple[Any, Any],
    position: int,
    count: int,
    found: Array,
) -> tuple[int, int]:
    """Each box's best pair. Lanes hold boxes, and the classes go by."""
    boxes, classes = scores.shape
    box_step, class_step = scores.strides
    best, labels = local_array(worst[0], (_TILE,)), local_array(np.int32(0), (_TILE,))
    for first in range(0, boxes, _TILE):
        length = minimum(boxes - first, _TILE)
        for box in range(0, length, _LANES):
            store(best, (box,), splat(worst[0], _LANES))
            store(labels, (box,), splat(np.int32(-1), _LANES))
        for label in range(classes - 1, -1, -1):  # so that a tie goes to the lower
            for box in range(0, length, _LANES):
                at = (first + box) * box_step + label * class_step
                run = _load_run(scores, at, box_step, length - box, -class_step)
                so_far = load(best, (box,), _LANES)
                if mask_bits(run >= so_far):
                    store(best, (box,), maximum(run, so_far))
                    chosen = where(run >= so_far, np.int32(label), load(labels, (box,), _LANES))
                    store(labels, (box,), chosen)
        for box in range(length):
            store(found, (count,), (first + box) * classes + peek(labels, (box,)))
            count += peek(labels, (box,)) >= 0
    return boxes * classes, count


@inline
def _best_within_boxes(
    scores: Array,
    lines: tuple[int, ...],
    worst: tuple[Any, Any],
    position: int,
    count: int,
    found: Array,
) -> tuple[int, int]:
    """Each box's best pair. Lanes hold the classes of one box."""
    boxes, classes = scores.shape
    box_step, class_step = scores.strides
    for box in range(boxes):
        best, label = worst[0], -1
        for first in range(0, classes, _LANES):
            run = _load_run(
                scores, box * box_step + first * class_step, class_step, classes - first, _AHEAD
            )
            if mask_bits(run >= best):
                top = greatest(maximum(run, best))
                if label < 0 or top > best:
                    best, label = top, first + lowest_bit(mask_bits(run == top))
        store(found, (count,), box * classes + label)
        count += label >= 0
    return boxes * classes, count


_scanner_for = chooser(
    {
        ALL_BY_BOX: _collect,
        ALL_BY_CLASS: _collect,
        BEST_BY_BOX: _best_within_boxes,
        BEST_BY_CLASS: _best_across_boxes,
    }
)

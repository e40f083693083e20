"""The best (box, class) pairs of one image's [N, C] scores, found without sorting them all.

A pair is the number ``n * C + c``. Scores are read in the order in which they lie in memory.
"""

import numpy as np

from cuvision._core.dtypes import INDEX, Array
from cuvision._cpu.jit import DenseOutput, Input, inline, kernel
from cuvision._cpu.memory import (
    gather,
    load,
    load_first,
    local_array,
    peek,
    prefetch,
    store,
    zero_of,
)
from cuvision._cpu.ranking import rank_pairs
from cuvision._cpu.simd import (
    Vector,
    cast,
    greatest,
    lane_numbers,
    lowest_bit,
    mask_bits,
    maximum,
    minimum,
    splat,
    where,
)
from cuvision._cpu.sorting import INDEX_BITS, INDEX_MASK, sort_entries

_LANES = 32
_CLASS_LANES = 16


def best_pairs(scores: Array, least_score: float, wanted: int) -> Array:
    """Entries for the best `wanted` pairs that score at least `least_score`, in visiting order."""
    classes = scores.shape[1]
    is_by_class = not scores.flags.c_contiguous and _is_by_class(scores)
    if is_by_class:
        lines, steps = scores.T, (1, classes)
    else:
        lines, steps = scores.reshape(1, -1) if scores.flags.c_contiguous else scores, (classes, 1)
    found = np.empty(min(4 * wanted, scores.size) + _LANES, INDEX)
    position, count, last_tie = 0, 0, INDEX_MASK
    while True:
        position, count = _collect(lines, *steps, least_score, last_tie, position, count, found)
        entries = found[:count]
        if is_by_class:
            entries = sort_entries(entries, scores.size.bit_length())
        entries = rank_pairs(scores, entries)[:wanted]
        if position == scores.size:
            return entries
        # The buffer is full. From here on a pair must beat the worst of the best so far.
        pairs = entries & INDEX_MASK
        count, last_tie = wanted, int(pairs[-1])
        least_score = float(scores[divmod(last_tie, classes)])
        found[:count] = pairs << INDEX_BITS | pairs


def best_classes(scores: Array, least_score: float) -> Array:
    """Entries for each box's best pair, if it scores at least `least_score`, in visiting order."""
    found = np.empty(len(scores), INDEX)
    search = _best_across_boxes if _is_by_class(scores) else _best_within_boxes
    return rank_pairs(scores, found[: search(scores, least_score, found)])


def _is_by_class(scores: Array) -> bool:
    """Whether to read one class of many boxes at a time, as suits a YOLO head."""
    count, classes = scores.shape
    return bool(count > 1 and (classes < 8 or abs(scores.strides[0]) < abs(scores.strides[1])))


@inline
def _load_run(scores: Array, at: int, step: int, count: int, lanes: int) -> Vector:
    """`count` scores that are `step` bytes apart. Any lanes beyond them are NaN."""
    if step == scores.itemsize and count >= lanes:
        return load(scores, at, lanes)
    count = minimum(count, lanes)
    numbers = cast(lane_numbers(lanes), np.int32(0))
    if step == scores.itemsize:
        return where(numbers < count, load_first(scores, at, count, lanes), np.nan)
    shifts = minimum(lane_numbers(lanes), count - 1) * step
    return where(numbers < count, gather(scores, at, shifts, 1), np.nan)


@kernel
def _collect(
    lines: Input,
    line_step: int,
    place_step: int,
    least_score: float,
    last_tie: int,
    position: int,
    count: int,
    found: DenseOutput,
) -> tuple[int, int]:
    """Scan on from `position` until `found` is full. Return the new position and count."""
    length, step = lines.shape[1], lines.strides[1]
    line, first = divmod(position, length)
    while line < len(lines):
        for place in range(first, length, _LANES):
            at = line * lines.strides[0] + place * step
            run = _load_run(lines, at, step, length - place, _LANES)
            passing = mask_bits(run >= least_score)
            if not passing:
                continue
            if count + _LANES > len(found):
                return line * length + place, count
            above = mask_bits(run > least_score)
            while passing:
                lane = lowest_bit(passing)
                pair = line * line_step + (place + lane) * place_step
                store(found, (count,), pair << INDEX_BITS | pair)
                count += above >> lane & 1 | (pair < last_tie)
                passing &= passing - 1
        line, first = line + 1, 0
    return line * length, count


@kernel
def _best_across_boxes(scores: Input, least_score: float, found: DenseOutput) -> int:
    """Lanes hold boxes, and the classes go by."""
    boxes, classes = scores.shape
    box_step, class_step = scores.strides
    chosen = local_array(np.int32(0), (_LANES,))
    count = 0
    for first in range(0, boxes, _LANES):
        best = splat(cast(np.nan, zero_of(scores)), _LANES)
        labels = splat(np.int32(0), _LANES)
        for label in range(classes):
            at = first * box_step + label * class_step
            for line in range(2):  # there are too many streams for the hardware to follow
                prefetch(scores, at + 2 * _LANES * box_step + 64 * line)
            run = _load_run(scores, at, box_step, boxes - first, _LANES)
            is_better = (run > best) | (best != best)
            best, labels = where(is_better, run, best), where(is_better, np.int32(label), labels)
        passing = mask_bits(best >= least_score)
        store(chosen, (0,), labels)
        while passing:
            lane = lowest_bit(passing)
            store(found, (count,), (first + lane) * classes + peek(chosen, (lane,)))
            count += 1
            passing &= passing - 1
    return count


@kernel
def _best_within_boxes(scores: Input, least_score: float, found: DenseOutput) -> int:
    """Lanes hold the classes of one box. Only a box that passes has its best class looked for."""
    boxes, classes = scores.shape
    box_step, class_step = scores.strides
    count = 0
    for box in range(boxes):
        best = splat(cast(-np.inf, zero_of(scores)), _CLASS_LANES)
        for first in range(0, classes, _CLASS_LANES):
            at = box * box_step + first * class_step
            best = maximum(_load_run(scores, at, class_step, classes - first, _CLASS_LANES), best)
        if not mask_bits(best >= least_score):
            continue
        top = greatest(best)
        for first in range(0, classes, _CLASS_LANES):
            at = box * box_step + first * class_step
            ties = mask_bits(
                _load_run(scores, at, class_step, classes - first, _CLASS_LANES) == top
            )
            if ties:
                store(found, (count,), box * classes + first + lowest_bit(ties))
                count += 1
                break
    return count

"""Multi-class NMS, an image to a thread: find its best candidates, then keep them one by one.

Few are kept, so each candidate is simply compared with a list of those.
"""

from typing import Any

import numpy as np

from cuvision._core.detections import Fields
from cuvision._core.dtypes import INDEX, Array, compute_dtype
from cuvision._core.suppression import Selection, Suppression
from cuvision._cpu.boxes import Shape
from cuvision._cpu.candidates import best_pairs, room_for, scan_for
from cuvision._cpu.jit import DenseOutput, Input, Static, inline, kernel
from cuvision._cpu.memory import (
    load,
    load_fields,
    local_array,
    peek,
    splat_fields,
    store,
    store_fields,
    zero_of,
)
from cuvision._cpu.shapes import FIELDS, LANES, overlap, reader_for
from cuvision._cpu.simd import cast, lane_numbers, mask_bits, minimum, where, where_each
from cuvision._cpu.sorting import INDEX_MASK
from cuvision._cpu.threads import spread

_FIRST_TRY = 1024  # candidates; a detector's first hundred survivors are nearly always among them
_COST_PER_SCORE, _COST_PER_IMAGE = 0.2, 2000  # nanoseconds


def multiclass_nms(
    boxes: Array, scores: Array, rule: Suppression, selection: Selection, results: Fields
) -> None:
    batch, count, classes = scores.shape
    fields = FIELDS[rule.format]
    blocks = -(-min(selection.enough, count * classes) // LANES)
    first_try = max(_FIRST_TRY, 8 * selection.enough) if selection.multi_label else count
    scan = scan_for(scores, selection.multi_label)

    def detect(start: int, stop: int) -> None:
        kept = np.empty((blocks, fields, LANES), compute_dtype(boxes.dtype))
        wanted = first_try
        while start < stop:
            room = room_for(wanted, count, classes, selection.multi_label)
            integers = np.empty(blocks * LANES + classes + 2 * room, INDEX)
            # A hard image is tried again on its own, so that it slows no other.
            end = stop if wanted == first_try else start + 1
            start = _detect(
                boxes, scores, rule, selection, min(wanted, selection.top_k), start, end,
                kept, integers, *results, fields, scan,
            )  # fmt: skip
            wanted = first_try if start == end else 8 * wanted

    spread(detect, 0, batch, scores.size * _COST_PER_SCORE + batch * _COST_PER_IMAGE)


@kernel
def _detect(
    boxes: Input,
    scores: Input,
    rule: Suppression,
    selection: Selection,
    wanted: int,
    start: int,
    stop: int,
    kept: DenseOutput,
    integers: DenseOutput,
    out_boxes: DenseOutput,
    out_scores: DenseOutput,
    out_labels: DenseOutput,
    out_indices: DenseOutput,
    out_counts: DenseOutput,
    fields: Static,
    scan: Static,
) -> int:
    """Do images [start, stop), or return the first that needs more than `wanted` candidates."""
    classes, width = scores.shape[2], boxes.shape[3]
    tallies, integers = integers[:classes], integers[classes:]
    kept_labels, integers = integers[: len(kept) * LANES], integers[len(kept) * LANES :]
    found, spare = integers[: len(integers) // 2], integers[len(integers) // 2 :]
    batch, starts = local_array(zero_of(kept), (fields, LANES)), local_array(0, (LANES,))
    pairs = local_array(0, (LANES, 2))
    test = rule.metric, cast(rule.threshold, zero_of(kept)), not selection.class_agnostic
    image_step, box_step, class_step, column_step = boxes.strides
    class_step = class_step if boxes.shape[2] > 1 else 0

    for image in range(start, stop):
        length, is_swapped = best_pairs(scores[image], selection, wanted, found, spare, scan)
        order = (spare if is_swapped else found)[:length]
        for label in range(classes):
            store(tallies, (label,), 0)
        count = 0
        for position in range(len(order)):
            lane = position & (LANES - 1)
            if lane == 0:
                for ahead in range(LANES):
                    entry = peek(order, (minimum(position + ahead, len(order) - 1),))
                    index, label = divmod(entry & INDEX_MASK, classes)
                    store(pairs, (ahead, 0), index)
                    store(pairs, (ahead, 1), label)
                    store(
                        starts, (ahead,), image * image_step + index * box_step + label * class_step
                    )
                rows = load(starts, (0,), LANES)
                store_fields(batch, 0, reader_for(fields)(boxes, rows, rule.format))
            index, label = peek(pairs, (lane, 0)), peek(pairs, (lane, 1))
            if peek(tallies, (label,)) == selection.per_class:
                continue
            shape = splat_fields(batch, (0, lane), fields, LANES)
            if not _admit(shape, label, (kept, kept_labels), count, test, fields):
                continue
            store(tallies, (label,), peek(tallies, (label,)) + 1)
            for column in range(width):
                coordinate = peek(boxes, peek(starts, (lane,)) + column * column_step)
                store(out_boxes, (image, count, column), coordinate)
            store(out_scores, (image, count), peek(scores, (image, index, label)))
            store(out_labels, (image, count), label)
            store(out_indices, (image, count), index)
            count += 1
            if count == selection.enough:
                break
        if (
            count < selection.enough
            and len(order) == wanted < selection.top_k
            and selection.multi_label
        ):
            return image

        store(out_counts, (image,), count)
        for slot in range(count, rule.limit):
            for column in range(width):
                store(out_boxes, (image, slot, column), 0)
            store(out_scores, (image, slot), 0)
            store(out_labels, (image, slot), -1)
            store(out_indices, (image, slot), -1)
    return stop


@inline
def _admit(
    shape: Shape,
    label: int,
    kept: tuple[Array, Array],
    count: int,
    test: tuple[int, Any, bool],
    fields: int,
) -> bool:
    """Add a box to the `count` shapes and labels that are kept, unless one of them suppresses it.

    `test` is the metric, the threshold in the compute type, and whether labels count.
    """
    shapes, labels = kept
    metric, threshold, by_label = test
    for first in range(0, count, LANES):
        rivals = (1 << minimum(count - first, LANES)) - 1
        if by_label:
            rivals &= mask_bits(load(labels, (first,), LANES) == label)
            if not rivals:
                continue
        others = load_fields(shapes, (first // LANES, 0, 0), fields, LANES)
        if mask_bits(overlap(others, shape, metric, threshold, rivals) > threshold) & rivals:
            return False
    # Whole vectors are written, which the next loads need not wait for, and no lane stays unset.
    first = count & -LANES
    at, is_free = (first // LANES, 0, 0), lane_numbers(LANES) >= count - first
    store_fields(shapes, at, where_each(is_free, shape, load_fields(shapes, at, fields, LANES)))
    store(labels, (first,), where(is_free, label, load(labels, (first,), LANES)))
    return True

"""Multi-class NMS, an image to a thread: find its best candidates, then keep them one by one."""

import numpy as np

from cuvision._core.dtypes import INDEX, Array, compute_dtype
from cuvision._core.suppression import Selection, Suppression
from cuvision._cpu.candidates import best_classes, best_pairs
from cuvision._cpu.jit import DenseInput, DenseOutput, Input, Static, kernel
from cuvision._cpu.kept import admit
from cuvision._cpu.memory import load, local_array, peek, splat_fields, store, store_fields, zero_of
from cuvision._cpu.shapes import FIELDS, LANES, reader_for
from cuvision._cpu.simd import cast, minimum
from cuvision._cpu.sorting import INDEX_MASK
from cuvision._cpu.threads import spread

_FIRST_TRY = 2048  # candidates; a detector's first hundred survivors are nearly always among them
_COST_PER_SCORE, _COST_PER_IMAGE = 0.2, 10_000  # nanoseconds


def multiclass_nms(
    boxes: Array, scores: Array, rule: Suppression, selection: Selection
) -> list[Array]:
    batch, count, classes = scores.shape
    shape, fields = (batch, rule.limit), FIELDS[rule.format]
    results = (
        np.empty((*shape, boxes.shape[3]), boxes.dtype),
        np.empty(shape, scores.dtype),
        np.empty(shape, INDEX),
        np.empty(shape, INDEX),
    )
    counts = np.empty(batch, INDEX)
    room = -(-min(rule.limit, count * classes) // LANES) * LANES

    def detect(start: int, stop: int) -> None:
        kept = np.empty(room * fields, compute_dtype(boxes.dtype))
        kept_labels, tallies = np.empty(room, INDEX), np.empty(classes, INDEX)
        for image in range(start, stop):
            wanted = min(max(_FIRST_TRY, 8 * rule.limit), selection.top_k)
            while True:
                if selection.multi_label:
                    order = best_pairs(scores[image], selection.least_score, wanted)
                else:
                    wanted = selection.top_k
                    order = best_classes(scores[image], selection.least_score)[:wanted]
                counts[image] = found = _keep(
                    boxes, scores, image, order, rule, selection.per_class,
                    not selection.class_agnostic, kept, kept_labels, tallies, *results, fields,
                )  # fmt: skip
                if found == rule.limit or len(order) < wanted or wanted == selection.top_k:
                    break
                wanted = min(8 * wanted, selection.top_k)

    spread(detect, 0, batch, scores.size * _COST_PER_SCORE + batch * _COST_PER_IMAGE)
    return [*results, counts]


@kernel
def _keep(
    boxes: Input,
    scores: Input,
    image: int,
    order: DenseInput,
    rule: Suppression,
    per_class: int,
    by_label: bool,
    kept: DenseOutput,
    kept_labels: DenseOutput,
    tallies: DenseOutput,
    out_boxes: DenseOutput,
    out_scores: DenseOutput,
    out_labels: DenseOutput,
    out_indices: DenseOutput,
    fields: Static,
) -> int:
    """Visit the pairs of `order`, fill in one image's results, and return how many were kept."""
    zero = zero_of(boxes)
    batch, starts = local_array(zero, (fields, LANES)), local_array(0, (LANES,))
    pairs = local_array(0, (LANES, 2))
    test = rule.metric, cast(rule.threshold, zero), by_label
    image_step, box_step, class_step, column_step = boxes.strides
    class_step = class_step if boxes.shape[2] > 1 else 0
    for label in range(len(tallies)):
        store(tallies, (label,), 0)

    count = 0
    for position in range(len(order)):
        lane = position & (LANES - 1)
        if lane == 0:
            for ahead in range(LANES):
                entry = peek(order, (minimum(position + ahead, len(order) - 1),))
                index, label = divmod(entry & INDEX_MASK, len(tallies))
                store(pairs, (ahead, 0), index)
                store(pairs, (ahead, 1), label)
                store(starts, (ahead,), image * image_step + index * box_step + label * class_step)
            rows = load(starts, (0,), LANES)
            store_fields(batch, 0, reader_for(fields)(boxes, rows, rule.format))
        index, label = peek(pairs, (lane, 0)), peek(pairs, (lane, 1))
        if peek(tallies, (label,)) == per_class:
            continue
        shape = splat_fields(batch, (0, lane), fields, LANES)
        if not admit(shape, label, (kept, kept_labels), count, test, fields):
            continue
        store(tallies, (label,), peek(tallies, (label,)) + 1)
        for column in range(boxes.shape[3]):
            coordinate = peek(boxes, peek(starts, (lane,)) + column * column_step)
            store(out_boxes, (image, count, column), coordinate)
        store(out_scores, (image, count), peek(scores, (image, index, label)))
        store(out_labels, (image, count), label)
        store(out_indices, (image, count), index)
        count += 1
        if count == rule.limit:
            break

    for spare in range(count, rule.limit):
        for column in range(boxes.shape[3]):
            store(out_boxes, (image, spare, column), 0)
        store(out_scores, (image, spare), 0)
        store(out_labels, (image, spare), -1)
        store(out_indices, (image, spare), -1)
    return count

"""Multi-class NMS, one image per task: find the best candidates, then visit them in order.

Few candidates are kept, so each is simply compared with the list of kept boxes.
"""

from typing import Any, NamedTuple

import numpy as np

from cuvision._core.detections import DetectionArrays
from cuvision._core.dtypes import INDEX, Array, compute_dtype_for
from cuvision._cpu.jit import DenseOutput, Input, Static, inline, kernel
from cuvision._cpu.radix_sort import INDEX_MASK
from cuvision._cpu.simd.memory import (
    load,
    load_fields,
    load_scalar,
    local_array,
    splat_fields,
    store,
    store_fields,
    zero_of,
)
from cuvision._cpu.simd.vectors import cast, lane_numbers, mask_bits, minimum, where, where_each
from cuvision._cpu.threads import parallel_for
from cuvision._ops.boxes.cpu.any_format import FIELDS, LANES, overlap, reader_for
from cuvision._ops.boxes.cpu.axis_aligned import Shape
from cuvision._ops.suppression.cpu.candidates import best_pairs, buffer_length, scan_for
from cuvision._ops.suppression.params import Selection, Suppression

_FIRST_TRY = 1024  # candidates; a detector's first hundred survivors are nearly always among them
_COST_PER_SCORE, _COST_PER_IMAGE = 0.2, 2000  # nanoseconds


class Workspace(NamedTuple):
    """One task's buffers."""

    kept: DenseOutput  # [blocks, fields, LANES]: the kept boxes' shapes
    integers: DenseOutput  # the count of each class, the kept labels, and two candidate buffers
    wanted: int  # how many of an image's best candidates to find


class Outputs(NamedTuple):
    """The fields of `Detections`."""

    boxes: DenseOutput
    scores: DenseOutput
    labels: DenseOutput
    indices: DenseOutput
    counts: DenseOutput


def multiclass_nms(
    boxes: Array, scores: Array, rule: Suppression, selection: Selection, results: DetectionArrays
) -> None:
    batch, count, classes = scores.shape
    fields = FIELDS[rule.format]
    blocks = -(-min(selection.max_kept, count * classes) // LANES)
    first_try = max(_FIRST_TRY, 8 * selection.max_kept) if selection.multi_label else count
    outputs, scan = Outputs(*results), scan_for(scores, selection.multi_label)

    def detect(start: int, stop: int) -> None:
        kept = np.empty((blocks, fields, LANES), compute_dtype_for(boxes.dtype))
        wanted = first_try
        while start < stop:
            buffer_size = buffer_length(wanted, count, classes, selection.multi_label)
            integers = np.empty(blocks * LANES + classes + 2 * buffer_size, INDEX)
            workspace = Workspace(kept, integers, min(wanted, selection.top_k))
            # An image that ran out of candidates is retried alone, so the others stay cheap.
            end = stop if wanted == first_try else start + 1
            start = _detect(
                boxes, scores, rule, selection, workspace, outputs, fields, scan, start, end
            )
            wanted = first_try if start == end else 8 * wanted

    parallel_for(detect, 0, batch, scores.size * _COST_PER_SCORE + batch * _COST_PER_IMAGE)


@kernel
def _detect(
    boxes: Input,
    scores: Input,
    rule: Suppression,
    selection: Selection,
    workspace: Workspace,
    outputs: Outputs,
    fields: Static,
    scan: Static,
    start: int,
    stop: int,
) -> int:
    """Process images [start, stop). Return the first image that needs more candidates, or stop."""
    kept, integers, wanted = workspace
    out_boxes, out_scores, out_labels, out_indices, out_counts = outputs
    classes, width = scores.shape[2], boxes.shape[3]
    class_counts, integers = integers[:classes], integers[classes:]
    kept_labels, integers = integers[: len(kept) * LANES], integers[len(kept) * LANES :]
    found, spare = integers[: len(integers) // 2], integers[len(integers) // 2 :]
    shapes, box_offsets = local_array(zero_of(kept), (fields, LANES)), local_array(0, (LANES,))
    pairs = local_array(0, (LANES, 2))
    criterion = rule.metric, cast(rule.threshold, zero_of(kept)), not selection.class_agnostic
    image_step, box_step, class_step, column_step = boxes.strides
    class_step = class_step if boxes.shape[2] > 1 else 0

    for image in range(start, stop):
        length, is_swapped = best_pairs(scores[image], selection, wanted, found, spare, scan)
        order = (spare if is_swapped else found)[:length]
        for label in range(classes):
            store(class_counts, (label,), 0)
        count = 0
        for position in range(len(order)):
            lane = position & (LANES - 1)
            if lane == 0:  # decode the next vector of candidates
                for ahead in range(LANES):
                    entry = load_scalar(order, (minimum(position + ahead, len(order) - 1),))
                    index, label = divmod(entry & INDEX_MASK, classes)
                    store(pairs, (ahead, 0), index)
                    store(pairs, (ahead, 1), label)
                    offset = image * image_step + index * box_step + label * class_step
                    store(box_offsets, (ahead,), offset)
                offsets = load(box_offsets, (0,), LANES)
                store_fields(shapes, 0, reader_for(fields)(boxes, offsets, rule.format))
            index, label = load_scalar(pairs, (lane, 0)), load_scalar(pairs, (lane, 1))
            if load_scalar(class_counts, (label,)) == selection.per_class:
                continue
            shape = splat_fields(shapes, (0, lane), fields, LANES)
            if not _try_to_keep(shape, label, (kept, kept_labels), count, criterion, fields):
                continue
            store(class_counts, (label,), load_scalar(class_counts, (label,)) + 1)
            for column in range(width):
                at = load_scalar(box_offsets, (lane,)) + column * column_step
                coordinate = load_scalar(boxes, at)
                store(out_boxes, (image, count, column), coordinate)
            store(out_scores, (image, count), load_scalar(scores, (image, index, label)))
            store(out_labels, (image, count), label)
            store(out_indices, (image, count), index)
            count += 1
            if count == selection.max_kept:
                break
        if (
            count < selection.max_kept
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
def _try_to_keep(
    shape: Shape,
    label: int,
    kept: tuple[Array, Array],
    count: int,
    criterion: tuple[int, Any, bool],
    fields: int,
) -> bool:
    """Append a box to the `count` kept boxes unless one suppresses it. Return whether it was kept.

    `kept` is their shapes and labels. `criterion` is the metric, the threshold in the compute type,
    and whether only a box with the same label can suppress.
    """
    shapes, labels = kept
    metric, threshold, by_label = criterion
    for first in range(0, count, LANES):
        comparable = (1 << minimum(count - first, LANES)) - 1
        if by_label:
            comparable &= mask_bits(load(labels, (first,), LANES) == label)
            if not comparable:
                continue
        others = load_fields(shapes, (first // LANES, 0, 0), fields, LANES)
        overlaps = overlap(others, shape, metric, threshold, comparable)
        if mask_bits(overlaps > threshold) & comparable:
            return False
    # Store whole vectors, so that the next loads get store forwarding and no lane is uninitialised.
    first = count & -LANES
    at, is_free = (first // LANES, 0, 0), lane_numbers(LANES) >= count - first
    store_fields(shapes, at, where_each(is_free, shape, load_fields(shapes, at, fields, LANES)))
    store(labels, (first,), where(is_free, label, load(labels, (first,), LANES)))
    return True

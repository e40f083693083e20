"""Multi-class NMS, one image per task: find the best candidates, then visit them in order.

Few candidates are usually kept, so each is simply compared with a list of the kept boxes. An image
for which that grows slow is handed to the search that `batched_nms` uses.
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
from cuvision._ops.boxes.cpu.any_format import LANES, fields_for, overlap, reader_for
from cuvision._ops.boxes.cpu.axis_aligned import Shape
from cuvision._ops.suppression.cpu.candidates import (
    Scores,
    best_pairs,
    buffer_length,
    scan_for,
    score_of,
    threshold_table,
)
from cuvision._ops.suppression.cpu.crowded_images import Candidates, detect_in_crowd
from cuvision._ops.suppression.params import Scoring, Selection, Suppression

_FIRST_TRY = 1024  # candidates; a detector's first hundred survivors are nearly always among them
_MAX_LISTED = 1024  # boxes that candidates are compared with one by one
_LIST_BLOCKS = _MAX_LISTED // LANES
# Comparing this many vectors of boxes takes about as long as handing an image over.
_VECTORS_PER_IMAGE, _VECTORS_PER_CANDIDATE = 30_000, 4
_COST_PER_SCORE, _COST_PER_IMAGE = 0.2, 2000  # nanoseconds
_NO_THRESHOLDS = {dtype: np.empty(0, dtype) for dtype in map(np.dtype, "fd")}


class Workspace(NamedTuple):
    """One task's buffers."""

    listed: DenseOutput  # [blocks, fields, LANES]: the shapes of the boxes that may suppress
    integers: DenseOutput  # two candidate buffers, and then the count of each class
    wanted: int  # how many of an image's best candidates to find


class Outputs(NamedTuple):
    """The fields of `Detections`."""

    boxes: DenseOutput
    scores: DenseOutput
    labels: DenseOutput
    indices: DenseOutput
    counts: DenseOutput


def multiclass_nms(
    boxes: Array, scoring: Scoring, rule: Suppression, limits: Selection, results: DetectionArrays
) -> None:
    values, objectness, min_score, thresholds = scoring
    batch, count, classes = values.shape
    if thresholds is None:
        table = _NO_THRESHOLDS[compute_dtype_for(values.dtype)]
    else:
        table = threshold_table(thresholds)
    scores = Scores(
        values, values[:, :0, 0] if objectness is None else objectness, table, min_score
    )
    fields, scan = fields_for(rule.format, rule.metric), scan_for(scores, limits.multi_label)
    per_detection = 1 if rule.threshold == 1 else 8
    first_try = max(_FIRST_TRY, per_detection * limits.max_kept) if limits.multi_label else count
    outputs = Outputs(*results)

    def detect(image: int, stop: int) -> None:
        listed = np.empty((_LIST_BLOCKS, fields, LANES), compute_dtype_for(boxes.dtype))
        wanted = first_try
        while image < stop:
            buffer_size = buffer_length(wanted, count, classes, limits.multi_label)
            integers = np.empty(2 * buffer_size + classes, INDEX)
            workspace = Workspace(listed, integers, min(wanted, limits.top_k))
            # An image that ran out of candidates is retried alone, so the others stay cheap.
            end = stop if wanted == first_try else image + 1
            image, first, last = _detect(
                boxes, scores, rule, limits, workspace, outputs, fields, scan, image, end
            )
            is_done, is_crowded = image == end, last > first
            if is_crowded:
                has_more = limits.multi_label and last - first == wanted < limits.top_k
                candidates = Candidates(image, integers[first:last] & INDEX_MASK, has_more)
                is_done = detect_in_crowd(boxes, scoring, candidates, rule, limits, results)
                image += is_done
            wanted = first_try if is_done else 8 * wanted

    parallel_for(detect, 0, batch, values.size * _COST_PER_SCORE + batch * _COST_PER_IMAGE)


@kernel
def _detect(
    boxes: Input,
    batch_scores: Scores,
    rule: Suppression,
    limits: Selection,
    workspace: Workspace,
    outputs: Outputs,
    fields: Static,
    scan: Static,
    start: int,
    stop: int,
) -> tuple[int, int, int]:
    """Process images from `start` on, and return the first that is not done, or `stop`.

    If that image is too crowded, also return the range of the workspace's integers that holds its
    ranked candidates. The range is (0, 0) if it needs more candidates.
    """
    listed_shapes, integers, wanted = workspace
    values, objectness, thresholds, min_score = batch_scores
    out_boxes, out_scores, out_labels, out_indices, out_counts = outputs
    classes, width = values.shape[2], boxes.shape[3]
    size = (len(integers) - classes) // 2
    found, spare, class_counts = integers[:size], integers[size : 2 * size], integers[2 * size :]
    shapes = local_array(zero_of(listed_shapes), (fields, LANES))
    box_offsets, pairs = local_array(0, (LANES,)), local_array(0, (LANES, 2))
    suppressors = listed_shapes, local_array(0, (_MAX_LISTED,))
    criterion = rule.metric, cast(rule.threshold, zero_of(shapes)), not limits.class_agnostic
    image_step, box_step, class_step, column_step = boxes.strides
    class_step = class_step if boxes.shape[2] > 1 else 0

    for image in range(start, stop):
        scores = Scores(values[image], objectness[image], thresholds, min_score)
        length, is_swapped = best_pairs(scores, wanted, found, spare, scan)
        order = (spare if is_swapped else found)[:length]
        for label in range(classes):
            store(class_counts, (label,), 0)
        count = listed = 0
        budget = _VECTORS_PER_IMAGE + _VECTORS_PER_CANDIDATE * length
        for position in range(length):
            lane = position & (LANES - 1)
            if lane == 0:  # decode the next vector of candidates
                if budget < 0 or listed + LANES > _MAX_LISTED:
                    return image, size * is_swapped, size * is_swapped + length
                budget -= listed
                for ahead in range(LANES):
                    entry = load_scalar(order, (minimum(position + ahead, length - 1),))
                    index, label = divmod(entry & INDEX_MASK, classes)
                    store(pairs, (ahead, 0), index)
                    store(pairs, (ahead, 1), label)
                    offset = image * image_step + index * box_step + label * class_step
                    store(box_offsets, (ahead,), offset)
                offsets = load(box_offsets, (0,), LANES)
                store_fields(shapes, 0, reader_for(fields)(boxes, offsets, rule.format))
            index, label = load_scalar(pairs, (lane, 0)), load_scalar(pairs, (lane, 1))
            shape = splat_fields(shapes, (0, lane), fields, LANES)
            is_kept = load_scalar(class_counts, (label,)) < limits.per_class
            is_kept = is_kept and not _is_hit(shape, label, suppressors, listed, criterion, fields)
            if (is_kept or rule.is_fast) and rule.threshold < 1:
                _append(shape, label, suppressors, listed, fields)
                listed += 1
            if not is_kept:
                continue
            store(class_counts, (label,), load_scalar(class_counts, (label,)) + 1)
            for column in range(width):
                at = load_scalar(box_offsets, (lane,)) + column * column_step
                store(out_boxes, (image, count, column), load_scalar(boxes, at))
            store(out_scores, (image, count), score_of(scores, index * classes + label))
            store(out_labels, (image, count), label)
            store(out_indices, (image, count), index)
            count += 1
            if count == limits.max_kept:
                break
        if count < limits.max_kept and length == wanted < limits.top_k and limits.multi_label:
            return image, 0, 0

        store(out_counts, (image,), count)
        for slot in range(count, rule.limit):
            for column in range(width):
                store(out_boxes, (image, slot, column), 0)
            store(out_scores, (image, slot), 0)
            store(out_labels, (image, slot), -1)
            store(out_indices, (image, slot), -1)
    return stop, 0, 0


@inline
def _is_hit(
    shape: Shape,
    label: int,
    suppressors: tuple[Array, Array],
    count: int,
    criterion: tuple[int, Any, bool],
    fields: int,
) -> bool:
    """Whether one of `count` boxes, given as their shapes and labels, suppresses a box.

    `criterion` is the metric, the threshold in the compute type, and whether only a box with the
    same label can suppress.
    """
    shapes, labels = suppressors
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
            return True
    return False


@inline
def _append(
    shape: Shape, label: int, suppressors: tuple[Array, Array], count: int, fields: int
) -> None:
    # Store whole vectors, so that the next loads get store forwarding and no lane is uninitialised.
    shapes, labels = suppressors
    first = count & -LANES
    at, is_free = (first // LANES, 0, 0), lane_numbers(LANES) >= count - first
    store_fields(shapes, at, where_each(is_free, shape, load_fields(shapes, at, fields, LANES)))
    store(labels, (first,), where(is_free, label, load(labels, (first,), LANES)))

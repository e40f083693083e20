"""Multi-class NMS of an image with very many detections, by the search that `batched_nms` uses."""

from typing import NamedTuple

import numpy as np

from cuvision._core.detections import DetectionArrays
from cuvision._core.dtypes import Array
from cuvision._ops.suppression.cpu.nms import suppress_ranked
from cuvision._ops.suppression.cpu.ranking import NO_LABELS, group_by_label
from cuvision._ops.suppression.cpu.tree_nms import Quotas, suppress_with_tree
from cuvision._ops.suppression.params import Scoring, Selection, Suppression


class Candidates(NamedTuple):
    image: int
    pairs: Array  # box * classes + class, best first
    has_more: bool  # whether the image may have worse ones too


def detect_in_crowd(
    boxes: Array,
    scoring: Scoring,
    candidates: Candidates,
    rule: Suppression,
    limits: Selection,
    results: DetectionArrays,
) -> bool:
    """Fill the image's results. Return False, and fill nothing, if it needs more candidates."""
    image, pairs, has_more = candidates
    classes = scoring.scores.shape[2]
    indices, labels = np.divmod(pairs, classes)
    if boxes.shape[2] == 1:
        own_boxes = boxes[image, :, 0].take(indices, 0)  # several times faster than indexing
    else:
        own_boxes = boxes[image, indices, labels]
    kept = _suppress(own_boxes, labels, classes, rule._replace(limit=limits.max_kept), limits)
    if has_more and len(kept) < limits.max_kept:
        return False

    indices, labels = indices[kept], labels[kept]
    scores = scoring.scores[image, indices, labels].astype(results[1].dtype)
    if scoring.objectness is not None:
        with np.errstate(all="ignore"):
            scores *= scoring.objectness[image, indices].astype(scores.dtype)
    fields = own_boxes.take(kept, 0), scores, labels, indices
    for result, field, padding in zip(results, fields, (0, 0, -1, -1), strict=False):
        result[image, : len(kept)], result[image, len(kept) :] = field, padding
    results[-1][image] = len(kept)
    return True


def _suppress(
    boxes: Array, labels: Array, classes: int, rule: Suppression, limits: Selection
) -> Array:
    """The positions of the kept boxes, among boxes that are already ranked."""
    order = np.arange(len(boxes))
    keys = NO_LABELS if limits.class_agnostic or classes == 1 else labels
    if limits.per_class >= rule.limit:
        return suppress_ranked(boxes, keys, order, rule)
    if limits.class_agnostic:  # a box that is over its quota must not suppress another class's
        quotas = Quotas(labels, np.full(classes, limits.per_class))
        slots = np.empty(len(boxes), np.int32)
        return order[: suppress_with_tree(boxes, order, rule, slots, quotas=quotas)]
    kept = suppress_ranked(boxes, keys, order, rule._replace(limit=len(boxes)))
    by_class, starts = group_by_label(labels, kept)
    places = np.arange(len(kept)) - np.repeat(starts[:-1], np.diff(starts))
    return np.sort(by_class[places < limits.per_class])[: rule.limit]

import collections

import numpy as np

from cuvision import Detections
from tests.ops.suppression.reference.nms import overlaps_with


def _candidates(scores, objectness, thresholds, multi_label):
    found = []
    for box, row in enumerate(scores.astype(np.float64).tolist()):
        own = [(-score, box, label) for label, score in enumerate(row) if not np.isnan(score)]
        found += own if multi_label else sorted(own)[:1]
    return [
        (box, label)
        for score, box, label in sorted(found)
        if thresholds is None or min(-score, objectness[box]) > thresholds[label]
    ]


def multiclass_nms(
    boxes,
    scores,
    iou_threshold,
    score_threshold,
    max_detections=100,
    max_per_class=None,
    pre_nms_top_k=None,
    multi_label=True,
    class_agnostic=False,
    fmt="xyxy",
    metric="iou",
    objectness=None,
    method="greedy",
):
    batch, width = len(scores), boxes.shape[-1]
    real = np.promote_types(boxes.dtype, np.float32).type
    iou_threshold = np.inf if iou_threshold is None else iou_threshold
    if objectness is None:
        objectness = np.full(scores.shape[:2], np.inf)
    else:
        wide = np.float64 if np.float64 in (scores.dtype, objectness.dtype) else np.float32
        with np.errstate(all="ignore"):
            scores = scores.astype(wide) * objectness.astype(wide)[..., None]
    if score_threshold is not None:
        rounded = np.asarray(score_threshold, "f8" if scores.dtype == np.float64 else "f4")
        score_threshold = np.broadcast_to(rounded, scores.shape[2:]).tolist()
    boxes = np.broadcast_to(boxes if boxes.ndim == 4 else boxes[:, :, None], (*scores.shape, width))
    result = Detections(
        np.zeros((batch, max_detections, width), boxes.dtype),
        np.zeros((batch, max_detections), scores.dtype),
        *np.full((2, batch, max_detections), -1),
        np.zeros(batch, np.int64),
    )
    for image in range(batch):
        pairs = _candidates(scores[image], objectness[image].tolist(), score_threshold, multi_label)
        pairs = pairs[:pre_nms_top_k]
        indices, labels = np.array(pairs, np.int64).reshape(-1, 2).T
        overlaps = overlaps_with(boxes[image, indices, labels], fmt, metric, real)
        is_open, tallies, count = np.ones(len(pairs), bool), collections.Counter(), 0
        for place, (index, label) in enumerate(pairs):
            stays, is_open[place] = is_open[place], False
            stays = stays and count < max_detections and tallies[label] != max_per_class
            if stays:
                result.boxes[image, count] = boxes[image, index, label]
                result.scores[image, count] = scores[image, index, label]
                result.labels[image, count], result.indices[image, count] = label, index
                tallies[label] += 1
                result.counts[image] = count = count + 1
            if stays or (method == "fast" and count < max_detections):
                rivals = is_open & (class_agnostic | (labels == label))
                is_open &= ~(overlaps(place, rivals) > real(iou_threshold))
    return result

import functools
import math

import numpy as np

from tests.ops.boxes.reference import gaussians, polygons
from tests.ops.boxes.reference.boxes import corners_of


def overlaps_with(boxes, fmt, metric, real):
    """A function from a box's index to its overlap with each box, or with those of a mask.

    Improper boxes overlap nothing. With `real`, axis-aligned overlaps are rounded as a backend
    rounds them, for scenes with near ties.
    """
    if metric == "probiou":
        exact = boxes.astype(np.float64)
        return lambda index, wanted: np.where(
            wanted, gaussians.probiou(exact[index], exact, fmt), 0
        )
    if boxes.shape[1] > 4:
        shapes = [polygons.polygon_of(box, fmt) for box in boxes]
        return functools.partial(polygons.overlaps_with, shapes, polygons.hulls_of(shapes), metric)
    with np.errstate(all="ignore"):
        boxes = corners_of(boxes.astype(real), fmt)
        sizes = boxes[:, 2:] - boxes[:, :2]
        areas = sizes[:, 0] * sizes[:, 1]
    is_proper = (sizes > 0).all(axis=1)

    @np.errstate(all="ignore")
    def overlaps(index, wanted):
        box, area = boxes[index], areas[index]
        sides = np.minimum(boxes[:, 2:], box[2:]) - np.maximum(boxes[:, :2], box[:2])
        shared = np.maximum(sides[:, 0], 0) * np.maximum(sides[:, 1], 0)
        whole = np.minimum(areas, area) if metric == "ios" else areas + area - shared
        return np.where(wanted & is_proper & is_proper[index], shared / whole, 0)

    return overlaps


def owners(
    boxes, scores, threshold, fmt="xyxy", metric="iou", real=np.float64, idxs=None, method="greedy"
):
    """The kept indices, and for each box the first that suppressed it, or else itself."""
    values = scores.tolist()
    labels = np.zeros(len(boxes)) if idxs is None else idxs

    def place(index):
        return (0, 0, index) if math.isnan(values[index]) else (1, -values[index], index)

    overlaps = overlaps_with(boxes, fmt, metric, real)
    is_open, owner = np.ones(len(boxes), bool), np.arange(len(boxes))
    kept = []
    for index in sorted(range(len(boxes)), key=place):
        is_kept, is_open[index] = is_open[index], False
        kept += [index] * bool(is_kept)
        if is_kept or method == "fast":
            is_hit = overlaps(index, is_open & (labels == labels[index])) > real(threshold)
            is_open[is_hit], owner[is_hit] = False, index
    return np.array(kept, np.int64), owner


def nms(boxes, scores, threshold, *options, max_detections=None, **named):
    return owners(boxes, scores, threshold, *options, **named)[0][:max_detections]


def batched_nms(boxes, scores, idxs, threshold, **options):
    return nms(boxes, scores, threshold, idxs=idxs, **options)

import math

import numpy as np


def corners_of(boxes, fmt):
    start, size = boxes[:, :2], boxes[:, 2:]
    if fmt == "xywh":
        return np.hstack([start, start + size])
    if fmt == "cxcywh":
        return np.hstack([start - size / 2, start + size / 2])
    return boxes


def nms(boxes, scores, threshold, fmt="xyxy", metric="iou", real=np.float64):
    """With `real`, overlaps are rounded as a backend rounds them, for scenes with near ties."""
    values = scores.tolist()

    def place(index):
        return (0, 0, index) if math.isnan(values[index]) else (1, -values[index], index)

    with np.errstate(all="ignore"):
        boxes = corners_of(boxes.astype(real), fmt)
        sizes = boxes[:, 2:] - boxes[:, :2]
        areas = sizes[:, 0] * sizes[:, 1]
        is_proper = (sizes > 0).all(axis=1)
        is_suppressed = np.zeros(len(boxes), bool)
        kept = []
        for index in sorted(range(len(boxes)), key=place):
            if is_suppressed[index]:
                continue
            kept.append(index)
            box, area = boxes[index], areas[index]
            sides = np.minimum(boxes[:, 2:], box[2:]) - np.maximum(boxes[:, :2], box[:2])
            shared = np.maximum(sides[:, 0], 0) * np.maximum(sides[:, 1], 0)
            whole = np.minimum(areas, area) if metric == "ios" else areas + area - shared
            is_suppressed |= is_proper & is_proper[index] & (shared / whole > real(threshold))
    return np.array(kept, np.int64)

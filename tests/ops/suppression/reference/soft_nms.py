import numpy as np

from tests.ops.suppression.reference.nms import overlaps_with


def soft_nms(
    boxes,
    scores,
    idxs=None,
    method="gaussian",
    sigma=0.5,
    iou_threshold=0.3,
    score_threshold=1e-3,
    fmt="xyxy",
):
    overlaps = overlaps_with(boxes, fmt, "iou", np.float64)
    labels = np.zeros(len(boxes)) if idxs is None else idxs
    scores = scores.astype(np.float64)
    is_open = scores > score_threshold
    picked = []
    while is_open.any():
        index = np.flatnonzero(is_open)[scores[is_open].argmax()]
        picked.append(index)
        is_open[index] = False
        iou = overlaps(index, is_open & (labels == labels[index]))
        if method == "gaussian":
            scores *= np.exp(-(iou**2) / sigma)
        else:
            scores *= np.where(iou > iou_threshold, 1 - iou, 1)
        is_open &= scores > score_threshold
    return np.array(picked, np.int64), scores[picked]

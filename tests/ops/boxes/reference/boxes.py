import numpy as np

from tests.ops.boxes.reference import gaussians, polygons


def corners_of(boxes, fmt):
    start, size = boxes[..., :2], boxes[..., 2:]
    if fmt == "xywh":
        return np.concatenate([start, start + size], -1)
    if fmt == "cxcywh":
        return np.concatenate([start - size / 2, start + size / 2], -1)
    return boxes


def _ratio(part, whole):
    return part / whole if whole else 0


@np.errstate(all="ignore")
def _compare(first, second, metric, eps):
    if metric not in ("iou", "ios", "ioa") and not np.isfinite([first, second]).all():
        return np.nan
    sizes = first[2:] - first[:2], second[2:] - second[:2]
    areas = [size[0] * size[1] for size in sizes]
    sides = np.minimum(first[2:], second[2:]) - np.maximum(first[:2], second[:2])
    shared = np.maximum(sides, 0).prod()
    union = areas[0] + areas[1] - shared
    iou = _ratio(shared, union)
    hull = np.maximum(np.maximum(first[2:], second[2:]) - np.minimum(first[:2], second[:2]), 0)
    gap = (first[:2] + first[2:] - second[:2] - second[2:]) / 2
    distance = iou - _ratio(gap @ gap, hull @ hull + eps)
    slants = [np.arctan(width / height) if width else 0 for width, height in sizes]
    unlike = ((slants[0] - slants[1]) / (np.pi / 2)) ** 2
    return {
        "iou": iou,
        "ios": _ratio(shared, np.minimum(*areas)),
        "ioa": _ratio(shared, areas[0]),
        "generalized": iou - _ratio(hull.prod() - union, hull.prod()),
        "distance": distance,
        "complete": distance - _ratio(unlike**2, 1 - iou + unlike + eps),
    }[metric]


def box_iou(boxes1, boxes2, fmt="xyxy", metric="iou", paired=False, eps=1e-7):
    def compare(first, second):
        if metric == "probiou":
            return gaussians.probiou(first, second, fmt)
        if len(first) == 4:
            return _compare(corners_of(first, fmt), corners_of(second, fmt), metric, eps)
        shapes = polygons.polygon_of(first, fmt), polygons.polygon_of(second, fmt)
        return polygons.overlap(*shapes, metric)

    first, second = boxes1.astype(np.float64), boxes2.astype(np.float64)
    if not paired:
        first, second = first[..., :, None, :], second[..., None, :, :]
    first, second = np.broadcast_arrays(first, second)
    result = np.empty(first.shape[:-1])
    for pair in np.ndindex(result.shape):
        result[pair] = compare(first[pair], second[pair])
    return result

"""ProbIoU from its definition, with covariance matrices."""

import numpy as np


def _gaussians(boxes, fmt):
    """Means, covariances, and whether each box is proper."""
    start = boxes[..., :2]
    size = boxes[..., 2:4] - start if fmt == "xyxy" else boxes[..., 2:4]
    angle = np.radians(boxes[..., 4]) if boxes.shape[-1] == 5 else np.zeros(boxes.shape[:-1])
    cos, sin = np.cos(angle), np.sin(angle)
    axes = np.stack([np.stack([cos, sin], -1), np.stack([-sin, cos], -1)], -2) * size[..., None, :]
    mean = start if fmt.startswith("c") else start + axes.sum(-1) / 2
    is_proper = (size > 0).all(-1) & np.isfinite(boxes).all(-1)
    return mean, axes @ axes.swapaxes(-1, -2) / 12, is_proper


def _determinant(matrix):
    return matrix[..., 0, 0] * matrix[..., 1, 1] - matrix[..., 0, 1] ** 2


@np.errstate(all="ignore")
def probiou(boxes1, boxes2, fmt):
    """Of boxes that broadcast. It is in long doubles, since the root magnifies an error near 1."""
    (mean1, spread1, proper1), (mean2, spread2, proper2) = (
        _gaussians(boxes.astype(np.longdouble), fmt) for boxes in (boxes1, boxes2)
    )
    spread, (x, y) = (spread1 + spread2) / 2, np.moveaxis(mean1 - mean2, -1, 0)
    squared = spread[..., 1, 1] * x * x - 2 * spread[..., 0, 1] * x * y + spread[..., 0, 0] * y * y
    shapes = _determinant(spread) / np.sqrt(_determinant(spread1) * _determinant(spread2))
    distance = np.maximum(squared / _determinant(spread) / 8 + np.log(shapes) / 2, 0)
    distance = np.where(distance < 1e-17, 0, distance)  # the same Gaussian, but for rounding
    result = np.maximum(1 - np.sqrt(-np.expm1(-distance)), 1e-35)
    return np.where(proper1 & proper2, result, 0).astype(np.float64)

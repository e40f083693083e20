"""Each gives the values that are thresholded, with minus infinity outside the boxes."""

import numpy as np


def _tents(positions, length):
    """The bilinear weight of each of a map's pixels, for each position."""
    return np.maximum(1 - np.abs(positions[:, None] - np.arange(length)), 0)


def paste_masks(masks, boxes, size):
    values = np.full((*boxes.shape[:-1], *size), -np.inf)
    ys, xs = (np.arange(side) + 0.5 for side in size)
    for at in np.ndindex(boxes.shape[:-1]):
        (x1, y1, x2, y2), (height, width) = boxes[at].astype(np.float64), masks.shape[-2:]
        if np.isfinite([x1, y1, x2, y2]).all() and x1 < x2 and y1 < y2:
            across = _tents((xs - x1) / (x2 - x1) * width - 0.5, width)
            down = _tents((ys - y1) / (y2 - y1) * height - 0.5, height)
            is_inside = np.outer((y1 <= ys) & (ys < y2), (x1 <= xs) & (xs < x2))
            values[at] = np.where(is_inside, down @ masks[at].astype("f8") @ across.T, -np.inf)
    return values


def prototype_masks(prototypes, coefficients, boxes, size, stride=4, matrix=None):
    """Of one image."""
    matrix = np.eye(3) if matrix is None else np.asarray(matrix, np.float64)
    maps = np.einsum("dp,pyx->dyx", coefficients.astype("f8"), prototypes.astype("f8"))
    ys, xs = map(np.arange, size)
    down, across = (
        _tents(np.clip((pixels * gain + shift + 0.5) / stride - 0.5, 0, length - 1), length)
        for pixels, gain, shift, length in [
            (ys, matrix[1, 1], matrix[1, 2], maps.shape[1]),
            (xs, matrix[0, 0], matrix[0, 2], maps.shape[2]),
        ]
    )
    values = down @ maps @ across.T
    for own, (x1, y1, x2, y2) in zip(values, boxes.astype(np.float64), strict=True):
        is_inside = np.outer((y1 <= ys) & (ys < y2), (x1 <= xs) & (xs < x2))
        own[~(is_inside & np.isfinite([x1, y1, x2, y2]).all())] = -np.inf
    return values

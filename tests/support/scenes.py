"""Seeded boxes for the tests."""

import numpy as np

from tests.ops.boxes.reference import polygons
from tests.support.helpers import noise

ALIGNED = ["xyxy", "xywh", "cxcywh"]
ROTATED = ["cxcywhr", "xywhr", "xyxyxyxy"]
# An affine matrix, and a perspective one.
TURN = np.array([[1.31, 0.37, -2.13], [-0.29, 1.17, 1.71]])
TILT = np.vstack([TURN, [0.011, -0.007, 1.03]])
SHIFTS = np.float32([[[1, 0, 1], [0, 1, -2]], [[1, 0, 3], [0, 1, 0]]])


def scene(count, dtype=np.float32, seed=0):
    """Crowded boxes on whole pixels, which every dtype holds and whose areas are exact."""
    corners = np.floor(noise(count, 2, low=0, high=80, seed=seed))
    sizes = np.floor(noise(count, 2, low=8, high=40, seed=seed + 1))
    return np.hstack([corners, corners + sizes]).astype(dtype)


def in_format(boxes, fmt):
    """float64 xyxy boxes in an axis-aligned format, or cxcywhr ones in a rotated one."""
    boxes = np.array(boxes, np.float64)
    start, end = boxes[:, :2], boxes[:, 2:4]
    if fmt in ("xyxy", "cxcywhr"):
        return boxes
    if fmt in ALIGNED:
        return np.hstack([start if fmt == "xywh" else (start + end) / 2, end - start])
    corners = np.array([polygons.corners_of(box, "cxcywhr") for box in boxes], np.float64)
    return np.hstack([corners[:, 0], boxes[:, 2:]]) if fmt == "xywhr" else corners.reshape(-1, 8)


def rotated_scene(count, fmt, dtype=np.float32, seed=0):
    """Five candidates to an object, which has a few neighbours."""
    random, side = np.random.default_rng([count, seed]), 18 * count**0.5
    objects = random.uniform([0, 0, 20, 10, -360], [side, side, 60, 30, 360], (count // 5 + 1, 5))
    boxes = objects[random.integers(0, len(objects), count)]
    return in_format(boxes + random.uniform(-1, 1, (count, 5)) * [5, 5, 5, 5, 20], fmt).astype(
        dtype
    )


def any_scene(count, fmt, dtype=np.float32, seed=0):
    if fmt in ROTATED:
        return rotated_scene(count, fmt, dtype, seed)
    return in_format(scene(count, seed=seed), fmt).astype(dtype)

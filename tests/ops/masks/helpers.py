"""Masks to test with."""

import numpy as np


def specks(height, width, dtype=bool):
    """An empty mask, a full one, one for each corner pixel, and some with a few pixels set."""
    masks = np.zeros((10, height, width), dtype)
    masks[1] = masks[2, 0, 0] = masks[3, 0, -1] = masks[4, -1, 0] = masks[5, -1, -1] = 1
    random = np.random.default_rng(width)
    masks[
        np.arange(6, 10), random.integers(0, height, (3, 4)), random.integers(0, width, (3, 4))
    ] = 1
    return masks


def blobs(count, height, width, dtype=bool, seed=0):
    """Ellipses with rough edges, some of which reach past the image."""
    random = np.random.default_rng([count, height, width, seed])
    y, x = np.indices((height, width)) / np.reshape([height, width], (2, 1, 1))
    cx, cy = random.uniform(0, 1, (2, count, 1, 1))
    rx, ry = random.uniform(0.1, 0.6, (2, count, 1, 1))
    distances = ((x - cx) / rx) ** 2 + ((y - cy) / ry) ** 2
    return (distances < random.uniform(0.8, 1, distances.shape)).astype(dtype)


def scattered_boxes(count, height, width, dtype=np.float32):
    """Of many sizes, on quarter pixels, and partly outside the image."""
    random, sides = np.random.default_rng([count, height, width]), np.array([width, height])
    corners = random.uniform(-0.2, 0.9, (count, 2)) * sides
    boxes = np.hstack([corners, corners + (random.uniform(0.1, 1, (count, 2)) ** 2 * sides) + 1])
    return (np.round(boxes * 4) / 4).astype(dtype)


def assert_thresholded(masks, values, threshold, slack=1e-4):
    """Either answer is right for a value within `slack` of the threshold."""
    assert (masks.shape, masks.dtype) == (values.shape, bool)
    is_clear_cut = ~(np.abs(values - threshold) <= slack)
    np.testing.assert_array_equal(masks[is_clear_cut], (values > threshold)[is_clear_cut])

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

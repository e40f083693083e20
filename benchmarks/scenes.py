"""Seeded inputs that look like a detector's."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

FRAME = (1333, 800)  # width, height


def clustered_boxes(
    count: int,
    objects: int,
    sides: tuple[float, float] = (16, 400),
    frame: tuple[float, float] = FRAME,
    loose: bool = False,
) -> Floats:
    """Candidates around objects with log-uniform sides, jittered by a tenth of the size.

    The tenth is the most that a corner moves, or if `loose`, its standard deviation.
    """
    random = np.random.default_rng(count)
    sizes = np.exp(random.uniform(*np.log(sides), (objects, 2)))
    corners = random.uniform(0, 1, (objects, 2)) * (frame - sizes)
    owner = random.integers(0, objects, count)
    boxes = np.hstack([corners, corners + sizes])[owner]
    jitter = random.normal(0, 0.1, (count, 4)) if loose else random.uniform(-0.1, 0.1, (count, 4))
    return (boxes + jitter * np.tile(sizes[owner], 2)).astype(np.float32)


def scattered_boxes(count: int) -> Floats:
    """Three candidates to an object, with 10,000 objects to 20,000 px squared."""
    side = 20_000 * (count / 30_000) ** 0.5
    return clustered_boxes(count, count // 3, (16, 100), (side, side))


def noise(*shape: int, seed: int = 0) -> Floats:
    return np.random.default_rng(seed).random(shape, np.float32)


def regions(count: int, batch: int) -> Floats:
    """[count, 5] proposals, image by image."""
    images = np.arange(count) * batch // count
    boxes = clustered_boxes(count, max(count // 10, 1))
    return np.column_stack([images, boxes]).astype(np.float32)


def turned_grid(batch: int, height: int, width: int) -> Floats:
    """A rotation by 5 degrees and a zoom of 5%, plus half a pixel of noise."""
    half = np.array([width, height], np.float32) / 2
    points = np.stack(np.meshgrid(np.arange(width), np.arange(height)), -1) + 0.5 - half
    cos, sin = np.cos(np.radians(5)) / 1.05, np.sin(np.radians(5)) / 1.05
    turned = (points @ [[cos, sin], [-sin, cos]]).astype(np.float32)
    return ((turned + noise(batch, height, width, 2, seed=1) - 0.5) / half).astype(np.float32)

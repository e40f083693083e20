"""Seeded inputs that look like a detector's."""

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

FRAME = (1333, 800)  # width, height
ENCODER_LEVELS = [(100, 167), (50, 84), (25, 42), (13, 21)]  # Deformable DETR's, for that frame


def _draw_objects(
    count: int, objects: int, sides: tuple[float, float] = (16, 400)
) -> tuple[Any, ...]:
    random = np.random.default_rng(count)
    sizes = np.exp(random.uniform(*np.log(sides), (objects, 2)))
    return random, sizes, random.uniform(0, 1, (objects, 2)), random.integers(0, objects, count)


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
    random, sizes, places, owner = _draw_objects(count, objects, sides)
    corners = places * (frame - sizes)
    boxes = np.hstack([corners, corners + sizes])[owner]
    jitter = random.normal(0, 0.1, (count, 4)) if loose else random.uniform(-0.1, 0.1, (count, 4))
    return (boxes + jitter * np.tile(sizes[owner], 2)).astype(np.float32)


def scattered_boxes(count: int) -> Floats:
    """Three candidates to an object, with 10,000 objects to 20,000 px squared."""
    side = 20_000 * (count / 30_000) ** 0.5
    return clustered_boxes(count, count // 3, (16, 100), (side, side))


def sized_boxes(widths: Floats, heights: Floats) -> Floats:
    """Boxes of the given sizes, anywhere on the frame."""
    corners = noise(len(widths), 2) * np.float32(FRAME)
    return np.hstack([corners, corners + np.column_stack([widths, heights])]).astype(np.float32)


def log_uniform(low: float, high: float, count: int, seed: int = 1) -> Floats:
    return (low * (high / low) ** noise(count, seed=seed)).astype(np.float32)


def rotated_boxes(count: int, objects: int, frame: tuple[float, ...] = FRAME) -> Floats:
    """`clustered_boxes` as cxcywhr, with each object at an angle that its candidates miss by 5°."""
    boxes, owners = clustered_boxes(count, objects, frame=frame), owners_of(count, objects)
    angles = 360 * noise(objects, seed=2)[owners] + 10 * noise(count, seed=3)
    return np.column_stack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2], angles])


def owners_of(count: int, objects: int) -> NDArray[np.int64]:
    """The object of each of `clustered_boxes`."""
    return _draw_objects(count, objects)[-1]


def detector_head(
    batch: int, count: int, classes: int, confident: float, seed: int = 0
) -> tuple[Floats, Floats]:
    """[B, N, 4] boxes and [B, N, C] scores, faint but for a share of the boxes in their own class.

    Those are ten to an object.
    """
    random = np.random.default_rng(seed)
    found = round(confident * count)
    objects = max(found // 10, 1)
    boxes = np.tile(clustered_boxes(count, count), (batch, 1, 1))
    scores = 0.2 / (1 + 4500 * noise(batch, count, classes, seed=seed))  # 4% are above 0.001
    for image in range(batch):
        places = random.permutation(count)[:found]
        labels = random.integers(0, classes, objects)[owners_of(found, objects)]
        boxes[image, places] = clustered_boxes(found, objects)
        scores[image, places, labels] = random.uniform(0.25, 1, found)
    return boxes, scores


def elliptic_masks(boxes: Floats, size: tuple[int, int]) -> NDArray[np.bool_]:
    """The ellipse in each box."""
    centres, radii = (boxes[:, :2] + boxes[:, 2:]) / 2, (boxes[:, 2:] - boxes[:, :2]) / 2
    across, down = (
        ((np.arange(length) + 0.5 - centres[:, [axis]]) / radii[:, [axis]]) ** 2
        for axis, length in enumerate(size[::-1])
    )
    return across[:, None] < 1 - down[:, :, None]


def crowded_boxes(count: int) -> Floats:
    """Corners anywhere on 600² px, and sides of 20 to 400."""
    corners = noise(count, 2, seed=1) * 600
    return np.hstack([corners, corners + 20 + 380 * noise(count, 2, seed=2)])


def thin_diagonals(count: int) -> Floats:
    """Long cxcywhr boxes at 45°, side by side, whose bounding boxes all overlap."""
    return np.float32(np.arange(count)[:, None] * [2, 2, 0, 0, 0] + [0, 0, 30_000, 2, 45])


def noise(*shape: int, seed: int = 0) -> Floats:
    return np.random.default_rng(seed).random(shape, np.float32)


def varied_scores(count: int) -> list[Floats]:
    """Fresh scores for each call, or the branch predictor learns the scene.

    None are equal, since the peers break ties in their own ways.
    """
    random = np.random.default_rng(0)
    return [((random.permutation(count) + 1) / count).astype(np.float32) for _ in range(32)]


def regions(count: int, batch: int) -> Floats:
    """[count, 5] proposals, image by image."""
    images = np.arange(count) * batch // count
    boxes = clustered_boxes(count, max(count // 10, 1))
    return np.column_stack([images, boxes]).astype(np.float32)


def frames(height: int, width: int, channels: int) -> NDArray[np.uint8]:
    return (noise(1, height, width, channels) * 256).astype(np.uint8)


def turned_grid(batch: int, *size: int) -> Floats:
    """A rotation by 5 degrees about each axis and a zoom of 5%, plus half a pixel of noise."""
    half = np.array(size[::-1], np.float32) / 2
    points = np.moveaxis(np.indices(size)[::-1], 0, -1) + 0.5 - half
    cos, sin = np.cos(np.radians(5)), np.sin(np.radians(5))
    for plane in map(list, itertools.combinations(range(len(size)), 2)):
        points[..., plane] = points[..., plane] @ [[cos, sin], [-sin, cos]]
    turned = (points / 1.05).astype(np.float32)
    return ((turned + noise(batch, *size, len(size), seed=1) - 0.5) / half).astype(np.float32)


def attention(sizes: list[tuple[int, int]], batch: int, queries: int | None) -> tuple[Any, ...]:
    """The arguments of `ms_deform_attn`: 8 heads of 32 channels, and 4 points to a level.

    With no number of queries, each pixel is one. Points lie within 4 px of their query's.
    """
    if queries is None:
        pixels = [(np.indices(size).reshape(2, -1).T + 0.5) / size for size in sizes]
        centres = np.concatenate(pixels)[None, :, ::-1]
    else:
        centres = noise(batch, queries, 2, seed=2)
    shape = batch, centres.shape[1], 8, len(sizes), 4
    offsets = (noise(*shape, 2) - 0.5) * 8 / np.array(sizes)[:, None, ::-1]
    locations = (centres[:, :, None, None, None] + offsets).astype(np.float32)
    weights = noise(*shape, seed=1)
    value = noise(batch, sum(h * w for h, w in sizes), 8, 32)
    return value, sizes, locations, weights / weights.sum((3, 4), keepdims=True)

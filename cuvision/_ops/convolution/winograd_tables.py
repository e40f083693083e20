"""The constants and the tiling of Winograd's F(4×4, 3×3)."""

import functools

import numpy as np

from cuvision._core.dtypes import Array, DType
from cuvision._core.image_blocks import Block

TILE = 4  # results along each side
# The interpolation points are 0, ±NEAR_POINT, ±FAR_POINT and infinity. With these values, float32
# errors are under half of what the usual 1 and 2 give, and every coefficient of the input and
# output transforms is exact.
POINTS = 6
NEAR_POINT, FAR_POINT = 0.625, 1.5


def tile_grid(size: tuple[int, ...]) -> tuple[int, int]:
    return -(-size[0] // TILE), -(-size[1] // TILE)


def pixels_of_tiles(tiles: Block, size: tuple[int, ...]) -> Block:
    """The block of pixels that a block of tiles covers, clipped to a result of `size`."""
    cuts = zip(tiles[2:], size, strict=True)
    pixels = (slice(cut.start * TILE, min(cut.stop * TILE, length)) for cut, length in cuts)
    return Block(*tiles[:2], *pixels)


@functools.cache
def filter_matrix(compute_dtype: DType) -> Array:
    """The [6, 3] matrix G of the filter transform ``G @ filter @ G.T``.

    G holds all of the interpolation's divisions, so the other transforms need none.
    """
    points = np.array([0, NEAR_POINT, -NEAR_POINT, FAR_POINT, -FAR_POINT])
    denominators = (points[:, None] - points + np.eye(len(points))).prod(axis=1)
    rows = np.vstack([points[:, None] ** np.arange(3) / denominators[:, None], [0, 0, 1]])
    return rows.astype(compute_dtype)

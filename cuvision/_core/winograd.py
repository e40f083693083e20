"""The numbers of Winograd's F(4×4, 3×3). They are repeated in ``raw_kernels/winograd.cu``."""

import functools

import numpy as np

from cuvision._core.blocks import Block
from cuvision._core.dtypes import Array, DType

TILE = 4  # results along each side
# The points of interpolation are 0, ±NEAR, ±FAR and infinity. With these, float32 errors are under
# half of what the usual 1 and 2 give, and every coefficient of a tile's transforms is exact.
POINTS = 6
NEAR, FAR = 0.625, 1.5


def tile_grid(size: tuple[int, ...]) -> tuple[int, int]:
    return -(-size[0] // TILE), -(-size[1] // TILE)


def pixels_of_tiles(tiles: Block, size: tuple[int, ...]) -> Block:
    cuts = zip(tiles[2:], size, strict=True)
    pixels = (slice(cut.start * TILE, min(cut.stop * TILE, length)) for cut, length in cuts)
    return Block(*tiles[:2], *pixels)


@functools.cache
def filter_rows(real: DType) -> Array:
    """[6, 3], from taps to points. The divisions of the interpolation are all made here."""
    points = np.array([0, NEAR, -NEAR, FAR, -FAR])
    denominators = (points[:, None] - points + np.eye(len(points))).prod(axis=1)
    rows = np.vstack([points[:, None] ** np.arange(3) / denominators[:, None], [0, 0, 1]])
    return rows.astype(real)

"""The launch side of ``reductions.cuh``."""

import math

from cuvision._core.dtypes import Array
from cuvision._gpu.images import ENOUGH_BLOCKS, Access
from cuvision._gpu.items import THREADS
from cuvision._gpu.loader import blocks_for
from cuvision._gpu.sources import constant

_MOST_LANES = constant("channel_sums", "MOST_LANES")
# Parts enough to fill a GPU, but few for one thread to add up afterwards.
_MOST_PARTS, _PIXELS_PER_THREAD = 256, 8


def reduction_block(access: Access) -> tuple[int, int]:
    lanes = min(access.lanes, _MOST_LANES)
    return lanes, THREADS // lanes


def parts_for(images: Array, blocks: int, block: tuple[int, int]) -> int:
    """Into how many to split the pixels, which `blocks` blocks each go through."""
    pixels = len(images) * math.prod(images.shape[2:])
    worthwhile = blocks_for(pixels, block[1] * _PIXELS_PER_THREAD)
    return min(worthwhile, blocks_for(ENOUGH_BLOCKS, blocks), _MOST_PARTS)

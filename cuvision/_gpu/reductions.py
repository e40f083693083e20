"""The launch side of ``reductions.cuh``."""

import math

from cuvision._core.dtypes import Array
from cuvision._gpu.images import ENOUGH_BLOCKS, ChannelAccess
from cuvision._gpu.loader import ceil_div
from cuvision._gpu.sources import constant
from cuvision._gpu.thread_index import THREADS

_MAX_LANES = constant("common/channel_sums", "MAX_REDUCTION_LANES")
# Enough partial sums to fill a GPU, but few enough for one thread to add up afterwards.
_MAX_PARTS, _PIXELS_PER_THREAD = 256, 8


def reduction_block(access: ChannelAccess) -> tuple[int, int]:
    lanes = min(access.lanes, _MAX_LANES)
    return lanes, THREADS // lanes


def parts_for(images: Array, blocks: int, block: tuple[int, int]) -> int:
    """How many parts to split the pixels into, if each part takes `blocks` thread blocks."""
    pixels = len(images) * math.prod(images.shape[2:])
    worthwhile = ceil_div(pixels, block[1] * _PIXELS_PER_THREAD)
    return min(worthwhile, ceil_div(ENOUGH_BLOCKS, blocks), _MAX_PARTS)

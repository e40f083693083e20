"""Launches ``roi_align.cu``."""

from typing import NamedTuple

import cupy

from cuvision._core.dtypes import Array, compute_dtype
from cuvision._core.images import result_shape
from cuvision._core.regions import Bins, Regions, count_regions
from cuvision._gpu.images import ENOUGH_BLOCKS, Access, plan_access
from cuvision._gpu.loader import MOST_BLOCKS_X, blocks_for, load_kernel
from cuvision._gpu.regions import describe_regions
from cuvision._gpu.sources import constant

_THREADS = constant("roi_align", "THREADS")
_TILE_SIDE = constant("roi_align", "TILE_SIDE")
_MOST_CHANNELS = 32_768  # for one block: beyond it, the kernel's Divisor would not be exact


class Tiling(NamedTuple):
    rows: int
    columns: int
    across: int
    tiles: int
    lane_bits: int
    channels: int


def roi_align(images: Array, regions: Regions, bins: Bins, channels_last: bool) -> Array:
    count, channels = count_regions(regions), images.shape[1]
    with images.device:
        shape = result_shape(count, channels, bins.rows, bins.columns, channels_last)
        result = cupy.empty(shape, images.dtype)
        if result.size == 0:
            return result
        corners, boxes = describe_regions(regions, compute_dtype(images.dtype))
        access = plan_access(images, bins.rows * bins.columns, channels_last, corners, result)
        tiling = _plan_tiling(bins, count, access)
        launch = load_kernel("roi_align", "roi_align", **access.options)
        per_launch = max(MOST_BLOCKS_X // tiling.tiles, 1)
        for first in range(0, count, per_launch):
            tiles = min(count - first, per_launch) * tiling.tiles
            launch(
                (tiles, blocks_for(channels, tiling.channels)), (_THREADS,),
                images, access.images, corners, boxes, bins, tiling, first, result, access.planes,
            )  # fmt: skip
    return result


def _plan_tiling(bins: Bins, regions: int, access: Access) -> Tiling:
    down, across = blocks_for(bins.rows, _TILE_SIDE), blocks_for(bins.columns, _TILE_SIDE)
    rows, columns = blocks_for(bins.rows, down), blocks_for(bins.columns, across)
    # A group is the channels that one bin's lanes cover at once. Each block builds the taps again,
    # so blocks get as many groups as a full GPU allows, and at least enough for all their threads.
    group = access.pack * access.lanes
    groups = blocks_for(access.images.channels, group)
    for_full_gpu = blocks_for(groups, blocks_for(ENOUGH_BLOCKS, regions * down * across))
    per_block = max(for_full_gpu, _THREADS // (rows * columns * access.lanes))
    channels = min(per_block * group, _MOST_CHANNELS)
    return Tiling(rows, columns, across, down * across, access.lanes.bit_length() - 1, channels)

"""Launches ``roi_forward.cu``."""

import math
from typing import NamedTuple

from cuvision._core.dtypes import Array, compute_dtype
from cuvision._core.regions import MAX_LEVELS, Bins, Level, Regions
from cuvision._gpu.images import ENOUGH_BLOCKS, Access, describe_result, plan_access
from cuvision._gpu.loader import MOST_BLOCKS_X, blocks_for, load_kernel, steps_of
from cuvision._gpu.regions import describe_regions
from cuvision._gpu.sources import constant

_THREADS = constant("roi_forward", "THREADS")
_TILE_SIDE = constant("roi_forward", "TILE_SIDE")
_MOST_CHANNELS = 32_768  # for one block: beyond it, the kernel's Reciprocal would not be exact


class Tiling(NamedTuple):
    rows: int
    columns: int
    across: int
    tiles: int
    lane_bits: int
    channels: int


class Pyramid(NamedTuple):
    start: tuple[int, ...]
    image_step: tuple[int, ...]
    channel_step: tuple[int, ...]
    row_step: tuple[int, ...]
    column_step: tuple[int, ...]
    height: tuple[int, ...]
    width: tuple[int, ...]
    scale: tuple[float, ...]
    least_area: tuple[float, ...]
    batch: int
    channels: int


def roi_forward(levels: list[Level], regions: Regions, bins: Bins, out: Array) -> None:
    """Fill `out`, which is [K, C, rows, columns]."""
    images, (count, channels, _, _) = levels[0].images, out.shape
    with out.device:
        corners, boxes = describe_regions(regions, compute_dtype(images.dtype))
        # One bin's channels stand for all: with position sensitivity they are never adjacent.
        inputs = (
            [level.images for level in levels] if bins.group == 1 else [images[:, :: bins.group]]
        )
        access = plan_access(inputs, out.strides[1] == out.itemsize, images, corners, out)
        tiling, pyramid = _plan_tiling(bins, count, channels, access), _describe(levels, channels)
        launch = load_kernel(
            "roi_forward",
            "roi_forward",
            **access.options,
            METHOD=bins.method,
            LEVELS=len(pyramid.start),
        )
        per_launch = max(MOST_BLOCKS_X // tiling.tiles, 1)
        for first in range(0, count, per_launch):
            tiles = min(count - first, per_launch) * tiling.tiles
            launch(
                (tiles, blocks_for(channels, tiling.channels)), (_THREADS,),
                images, pyramid, corners, boxes, bins, tiling, first,
                out, describe_result(out, access.pack),
            )  # fmt: skip


def _describe(levels: list[Level], channels: int) -> Pyramid:
    first = levels[0].images
    rows = [
        (
            (images.data.ptr - first.data.ptr) // first.itemsize,
            *steps_of(images),
            *images.shape[2:],
            scale,
            least_area,
        )
        for images, scale, least_area, _ in levels
    ]
    if len(rows) > 1:
        rows += [(*rows[0][:-1], math.nan)] * (MAX_LEVELS - len(rows))
    return Pyramid._make((*zip(*rows, strict=True), len(first), channels))


def _plan_tiling(bins: Bins, regions: int, channels: int, access: Access) -> Tiling:
    down, across = blocks_for(bins.rows, _TILE_SIDE), blocks_for(bins.columns, _TILE_SIDE)
    rows, columns = blocks_for(bins.rows, down), blocks_for(bins.columns, across)
    # A group is the channels that one bin's lanes cover at once. Each block builds the taps again,
    # so blocks get as many groups as a full GPU allows, and at least enough for all their threads.
    group = access.pack * access.lanes
    groups = blocks_for(channels, group)
    for_full_gpu = blocks_for(groups, blocks_for(ENOUGH_BLOCKS, regions * down * across))
    per_block = max(for_full_gpu, _THREADS // (rows * columns * access.lanes))
    channels = min(per_block * group, _MOST_CHANNELS)
    return Tiling(rows, columns, across, down * across, access.lanes.bit_length() - 1, channels)

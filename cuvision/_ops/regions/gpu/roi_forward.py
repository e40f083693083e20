"""Launches ``roi_forward.cu``."""

import functools
import math
from typing import NamedTuple

from cuvision._core.dtypes import Array, compute_dtype_for
from cuvision._gpu.images import (
    ENOUGH_BLOCKS,
    ChannelAccess,
    describe_result,
    has_adjacent_channels,
    plan_access,
)
from cuvision._gpu.loader import MAX_BLOCKS_X, ceil_div, element_strides, load_kernel
from cuvision._gpu.sources import constant
from cuvision._ops.regions.gpu.roi_table import as_one_array, describe_boxes
from cuvision._ops.regions.params import MAX_LEVELS, Bins, Level, Regions

_THREADS = constant("regions/roi_forward", "THREADS")
_TILE_SIDE = constant("regions/roi_forward", "TILE_SIDE")
_MAX_CHANNELS = 32_768  # per block; with more, the kernel's Reciprocal would not divide exactly


class Tiling(NamedTuple):
    rows: int
    columns: int
    tiles_across: int
    tiles: int
    lane_bits: int
    channels: int


class LevelStarts(NamedTuple):
    level: tuple[int, ...]


class Pyramid(NamedTuple):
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
    maps = [level.images for level in levels]
    images, (count, channels, _, _) = maps[0], out.shape
    corners = as_one_array(regions, compute_dtype_for(images.dtype))
    # A position-sensitive bin reads every `group`-th channel. The layout is the same for all bins.
    inputs = maps if bins.group == 1 else [images[:, :: bins.group]]
    access = plan_access(inputs, has_adjacent_channels(out), images, corners, out)
    tiling, pyramid = (
        _choose_tiling(bins, count, channels, access),
        _describe_pyramid(levels, channels),
    )
    options = access.options | {"METHOD": bins.method, "LEVELS": len(pyramid.scale)}
    launch = load_kernel("regions/roi_forward", **options)
    starts = LevelStarts((0,))
    if len(levels) > 1:
        starts = out.plan.on_addresses(functools.partial(_level_starts, images.itemsize), *maps)
    per_launch = max(MAX_BLOCKS_X // tiling.tiles, 1)
    for first in range(0, count, per_launch):
        launch(
            (min(count - first, per_launch) * tiling.tiles, ceil_div(channels, tiling.channels)),
            (_THREADS,),
            images, starts, pyramid, corners, describe_boxes(corners), bins, tiling, first,
            out, describe_result(out, access.pack), also_reads=maps,
        )  # fmt: skip


def _describe_pyramid(levels: list[Level], channels: int) -> Pyramid:
    rows = [
        (*element_strides(images), *images.shape[2:], scale, least_area)
        for images, scale, least_area, _ in levels
    ]
    if len(rows) > 1:
        rows += [(*rows[0][:-1], math.nan)] * (MAX_LEVELS - len(rows))
    return Pyramid._make((*zip(*rows, strict=True), len(levels[0].images), channels))


def _level_starts(itemsize: int, *addresses: int) -> LevelStarts:
    """Each level's distance from the first level in elements, from their addresses."""
    starts = [(address - addresses[0]) // itemsize for address in addresses]
    return LevelStarts((*starts, *[0] * (MAX_LEVELS - len(starts))))


def _choose_tiling(bins: Bins, regions: int, channels: int, access: ChannelAccess) -> Tiling:
    down, across = ceil_div(bins.rows, _TILE_SIDE), ceil_div(bins.columns, _TILE_SIDE)
    rows, columns = ceil_div(bins.rows, down), ceil_div(bins.columns, across)
    # A group is the channels that one bin's lanes cover at once. Every block rebuilds the taps, so
    # give a block as many groups as possible while leaving enough blocks to fill the GPU. A block
    # always gets enough groups to occupy all its threads.
    group = access.pack * access.lanes
    groups = ceil_div(channels, group)
    for_full_gpu = ceil_div(groups, ceil_div(ENOUGH_BLOCKS, regions * down * across))
    per_block = max(for_full_gpu, _THREADS // (rows * columns * access.lanes))
    channels = min(per_block * group, _MAX_CHANNELS)
    return Tiling(rows, columns, across, down * across, access.lanes.bit_length() - 1, channels)

"""Launches ``roi_forward.cu``."""

import functools
import math
from typing import NamedTuple

from cuvision._core.dtypes import Array, compute_dtype
from cuvision._core.regions import MAX_LEVELS, Bins, Level, Regions
from cuvision._gpu.images import ENOUGH_BLOCKS, Access, describe_result, has_runs, plan_access
from cuvision._gpu.loader import MOST_BLOCKS_X, blocks_for, load_kernel, steps_of
from cuvision._gpu.regions import as_one_array, describe_boxes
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


class Starts(NamedTuple):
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
    corners = as_one_array(regions, compute_dtype(images.dtype))
    # One bin's channels stand for all: with position sensitivity they are never adjacent.
    inputs = maps if bins.group == 1 else [images[:, :: bins.group]]
    access = plan_access(inputs, has_runs(out), images, corners, out)
    tiling, pyramid = _plan_tiling(bins, count, channels, access), _describe(levels, channels)
    options = access.options | {"METHOD": bins.method, "LEVELS": len(pyramid.scale)}
    launch = load_kernel("roi_forward", "roi_forward", **options)
    starts = Starts((0,))
    if len(levels) > 1:
        starts = out.plan.on_addresses(functools.partial(_starts_at, images.itemsize), *maps)
    per_launch = max(MOST_BLOCKS_X // tiling.tiles, 1)
    for first in range(0, count, per_launch):
        launch(
            (min(count - first, per_launch) * tiling.tiles, blocks_for(channels, tiling.channels)),
            (_THREADS,),
            images, starts, pyramid, corners, describe_boxes(corners), bins, tiling, first,
            out, describe_result(out, access.pack), also_reads=maps,
        )  # fmt: skip


def _describe(levels: list[Level], channels: int) -> Pyramid:
    rows = [
        (*steps_of(images), *images.shape[2:], scale, least_area)
        for images, scale, least_area, _ in levels
    ]
    if len(rows) > 1:
        rows += [(*rows[0][:-1], math.nan)] * (MAX_LEVELS - len(rows))
    return Pyramid._make((*zip(*rows, strict=True), len(levels[0].images), channels))


def _starts_at(itemsize: int, *addresses: int) -> Starts:
    starts = [(address - addresses[0]) // itemsize for address in addresses]
    return Starts((*starts, *[0] * (MAX_LEVELS - len(starts))))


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

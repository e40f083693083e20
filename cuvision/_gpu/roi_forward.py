"""Launches ``roi_forward.cu``."""

import math
from typing import Any, NamedTuple, TypeAlias

from cuvision._core.dtypes import Array, compute_dtype
from cuvision._core.regions import MAX_LEVELS, Bins, Level, Regions
from cuvision._gpu.images import ENOUGH_BLOCKS, Access, describe_result, has_runs, plan_access
from cuvision._gpu.loader import MOST_BLOCKS_X, Launch, blocks_for, load_kernel, steps_of
from cuvision._gpu.plans import planned
from cuvision._gpu.regions import as_one_array, describe_boxes
from cuvision._gpu.sources import constant

_THREADS = constant("roi_forward", "THREADS")
_TILE_SIDE = constant("roi_forward", "TILE_SIDE")
_MOST_CHANNELS = 32_768  # for one block: beyond it, the kernel's Reciprocal would not be exact

# For each level: its bytes from the first, its scale and its least area.
Places: TypeAlias = tuple[tuple[Any, ...], ...]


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
    first = levels[0].images
    with out.device:
        corners = as_one_array(regions, compute_dtype(first.dtype))
        if len(levels) == 1:  # the usual case, spared the cost of two generators
            launches = _plan(bins, corners, out, ((0, *levels[0][1:3]),), first)
        else:
            places = tuple(
                (level.images.data.ptr - first.data.ptr, *level[1:3]) for level in levels
            )
            launches = _plan(bins, corners, out, places, *(level.images for level in levels))
        for launch in launches:
            launch(first, corners, out)


@planned
def _plan(bins: Bins, corners: Array, out: Array, places: Places, *maps: Array) -> list[Launch]:
    images, (count, channels, _, _) = maps[0], out.shape
    # One bin's channels stand for all: with position sensitivity they are never adjacent.
    inputs = list(maps) if bins.group == 1 else [images[:, :: bins.group]]
    access = plan_access(inputs, has_runs(out), images, corners, out)
    tiling, pyramid = _plan_tiling(bins, count, channels, access), _describe(maps, places, channels)
    options = access.options | {"METHOD": bins.method, "LEVELS": len(pyramid.start)}
    kernel = load_kernel("roi_forward", "roi_forward", **options)
    per_launch = max(MOST_BLOCKS_X // tiling.tiles, 1)
    return [
        kernel.bind(
            (min(count - first, per_launch) * tiling.tiles, blocks_for(channels, tiling.channels)),
            (_THREADS,),
            images, pyramid, corners, describe_boxes(corners), bins, tiling, first,
            out, describe_result(out, access.pack),
        )
        for first in range(0, count, per_launch)
    ]  # fmt: skip


def _describe(maps: tuple[Array, ...], places: Places, channels: int) -> Pyramid:
    rows = [
        (start // images.itemsize, *steps_of(images), *images.shape[2:], scale, least_area)
        for images, (start, scale, least_area) in zip(maps, places, strict=True)
    ]
    if len(rows) > 1:
        rows += [(*rows[0][:-1], math.nan)] * (MAX_LEVELS - len(rows))
    return Pyramid._make((*zip(*rows, strict=True), len(maps[0]), channels))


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

"""Every region op's forward: place a region's taps once, then apply them to all its channels."""

import functools
from typing import Any, TypeAlias

import numpy as np

from cuvision._core.allocation import CACHE_LINE, aligned_empty
from cuvision._core.dtypes import INDEX, Array, compute_dtype_for
from cuvision._cpu.channel_vectors import (
    TILE,
    channel_load_kind,
    is_worth_transposing,
    load_channels,
    run_on_nhwc_slabs,
    write_tile,
)
from cuvision._cpu.jit import Input, Output, Static, chooser, inline, kernel
from cuvision._cpu.simd.memory import load_scalar, local_array, prefetch, store, zero_of
from cuvision._cpu.simd.vectors import Vector, cast, fma, maximum, minimum, splat
from cuvision._cpu.threads import parallel_for
from cuvision._ops.regions.cpu.roi_rotated import (
    image_position,
    place_frame,
    sample_at,
    sample_columns,
    sample_rows,
    sample_weights,
)
from cuvision._ops.regions.cpu.roi_table import (
    LevelRegions,
    image_starts,
    is_finite,
    region_table,
    sort_regions,
)
from cuvision._ops.regions.cpu.roi_taps import (
    BinTaps,
    pixels_around,
    place_samples,
    place_whole_pixels,
    tap_capacity,
    taps_of,
)
from cuvision._ops.regions.params import (
    BIN_ALIGN,
    BIN_MAX,
    BIN_MEAN,
    BIN_ROTATED,
    PADDING_IMAGE,
    Bins,
    Level,
    Regions,
)

# A vector of channels of one image: the images, the first channel's byte offset, and the channels'
# (count, step).
ChannelSource: TypeAlias = tuple[Array, int, tuple[int, int]]

# A call skips sorting and threading if its worst-case count of taps times channels is below this.
_SMALL_WORK = 500_000

placer_for = chooser(
    {
        BIN_ALIGN: place_samples,
        BIN_ROTATED: place_frame,
        BIN_MAX: place_whole_pixels,
        BIN_MEAN: place_whole_pixels,
    }
)


def roi_forward(levels: list[Level], regions: Regions, bins: Bins, out: Array) -> None:
    """Fill `out`, which is [K, C, rows, columns]."""
    images, (count, channels, rows, columns) = levels[0].images, out.shape
    if len(images) == 0:  # every region is padding
        out[...] = 0
    elif rows > 1 and columns > 1 and out.strides[2] != columns * out.strides[3]:
        dense = aligned_empty(out.shape, out.dtype)  # the kernel sees the bins as one axis
        roi_forward(levels, regions, bins, dense)
        out[...] = dense
    else:
        table = region_table(regions, compute_dtype_for(images.dtype))
        planes = out.reshape(count, channels, rows * columns)
        _, _, height, width = images.shape
        capacity = tap_capacity(bins, height, width)
        if len(levels) == 1 and count * channels * capacity**2 < _SMALL_WORK:
            unsorted = LevelRegions(table, np.arange(count), levels[0].scale, bins)
            _pool(unsorted, capacity, planes, images, 0, slice(None), 0, count)
            return
        for level in levels:
            _pool_level(level, table, bins, planes)


def _pool_level(level: Level, table: Array, bins: Bins, out: Array) -> None:
    images = level.images
    batch, _, height, width = images.shape
    order, keys, reads = sort_regions(table, level, bins)
    regions = LevelRegions(table, order, level.scale, bins)
    pool = functools.partial(_pool, regions, tap_capacity(bins, height, width), out)
    cost = reads * (0.15 * out.shape[1] + 2)
    if bins.group == 1 and is_worth_transposing(images, reads / (batch * height * width)):
        run_on_nhwc_slabs(images, image_starts(order, keys, batch), cost, pool)
    else:
        parallel_for(functools.partial(pool, images, 0, slice(None)), 0, len(order), cost)


def _pool(
    regions: LevelRegions,
    capacity: int,
    out: Array,
    slab: Array,
    first_image: int,
    channels: slice,
    start: int,
    stop: int,
) -> None:
    """Allocate scratch memory and run the kernel. The last five arguments are a `SlabWork`'s."""
    bins = regions.bins
    lanes, form = channel_load_kind(slab, bins.group)
    taps = BinTaps(np.empty((2, capacity), INDEX), np.empty((2, capacity), regions.table.dtype))
    out = out[:, channels]
    _pool_regions(slab, first_image, regions, taps, out, bins.method, lanes, form, start, stop)


@inline
def _weighted_sum(
    source: ChannelSource, taps: BinTaps, row: int, column: int, lanes: int, form: int
) -> Vector:
    """One bin's sum of pixel times row weight times column weight."""
    images, at, run = source
    offsets, weights = taps
    total = zero = splat(zero_of(weights), lanes)
    for y in taps_of(offsets, 0, row):
        line, row_sum = at + load_scalar(offsets, (0, y)), zero
        for x in taps_of(offsets, 1, column):
            pixel = load_channels(images, line + load_scalar(offsets, (1, x)), run, lanes, form)
            row_sum = fma(pixel, load_scalar(weights, (1, x)), row_sum)
        total = fma(row_sum, load_scalar(weights, (0, y)), total)
    return total


@inline
def _bin_maximum(
    source: ChannelSource, taps: BinTaps, row: int, column: int, lanes: int, form: int
) -> Vector:
    """One bin's maximum, ignoring NaN, or 0 if it has no pixels."""
    images, at, run = source
    offsets, weights = taps
    ys, xs = taps_of(offsets, 0, row), taps_of(offsets, 1, column)
    best = splat(cast(-np.inf if len(ys) and len(xs) else 0, zero_of(weights)), lanes)
    for y in ys:
        line = at + load_scalar(offsets, (0, y))
        for x in xs:
            best = maximum(
                load_channels(images, line + load_scalar(offsets, (1, x)), run, lanes, form), best
            )
    return best


@inline
def _rotated_mean(
    source: ChannelSource, taps: BinTaps, row: int, column: int, lanes: int, form: int
) -> Vector:
    """The mean of one bin's bilinear samples, which are placed as they are read."""
    images, at, run = source
    frame = taps.weights
    _, _, height, width = images.shape
    rows = sample_rows(frame, row, height, width)
    row_weight, column_weight = sample_weights(frame)
    total = zero = splat(zero_of(frame), lanes)
    one: Any = cast(1, row_weight)
    for i in range(rows[-1]):
        row_sum, frame_y = zero, sample_at(rows, i)
        columns = sample_columns(frame, column, frame_y, height, width)
        for j in range(columns[-1]):
            y, x = image_position(frame, frame_y, sample_at(columns, j))
            if not (-1 <= y <= height and -1 <= x <= width):
                continue
            top, bottom, fraction_y = pixels_around(y, height)
            left, right, fraction_x = pixels_around(x, width)
            for pixel_row, weight in ((top, one - fraction_y), (bottom, fraction_y)):
                start = at + pixel_row * images.strides[2]
                first = load_channels(images, start + left * images.strides[3], run, lanes, form)
                second = load_channels(images, start + right * images.strides[3], run, lanes, form)
                row_sum = fma(
                    first, weight * (one - fraction_x), fma(second, weight * fraction_x, row_sum)
                )
        if columns[-1]:
            total = fma(row_sum * column_weight, row_weight, total)
    return total


_pooler_for = chooser(
    {
        BIN_ALIGN: _weighted_sum,
        BIN_ROTATED: _rotated_mean,
        BIN_MAX: _bin_maximum,
        BIN_MEAN: _weighted_sum,
    }
)


@kernel
def _pool_regions(
    images: Input,
    first_image: int,
    regions: LevelRegions,
    taps: BinTaps,
    out: Output,
    method: Static,
    lanes: Static,
    form: Static,
    start: int,
    stop: int,
) -> None:
    """Pool regions ``order[start:stop]`` from `images`, a slab that starts at `first_image`."""
    table, order, scale, bins = regions
    zero = zero_of(images)
    tile = local_array(zero, (TILE, lanes))
    channels = out.shape[1]
    image_step, channel_step, row_step, column_step = images.strides
    axes = (
        (images.shape[2], row_step, 0, bins.rows),
        (images.shape[3], column_step, 0, bins.columns),
    )
    bin_step = channel_step if bins.group > 1 else 0
    # Results are written in bursts, so their cache lines are prefetched while the bins are summed.
    block_bytes = lanes * out.itemsize
    upcoming_step = maximum(out.strides[2], block_bytes)
    for position in range(start, stop):
        region = load_scalar(order, (position,))
        image = int(load_scalar(table, (region, 0)))
        is_valid = image != PADDING_IMAGE and is_finite(table, region)
        invalid_result = splat(zero if image == PADDING_IMAGE else cast(np.nan, zero), lanes)
        if is_valid:
            placer_for(method)(table, region, cast(scale, zero), bins, axes, taps)

        for channel in range(0, channels, lanes):
            run = minimum(channels - channel, lanes), channel_step * bins.group
            at = (image - first_image) * image_step + channel * run[1]
            target = region * out.strides[0] + channel * out.strides[1]
            filled, upcoming = 0, target
            for row in range(bins.rows):
                for column in range(bins.columns):
                    for byte in range(0, block_bytes, CACHE_LINE):
                        prefetch(out, upcoming + byte)
                    upcoming += upcoming_step
                    pooled = invalid_result
                    if is_valid:
                        pooled = _pooler_for(method)(
                            (images, at, run), taps, row, column, lanes, form
                        )
                    store(tile, (filled, 0), pooled)
                    at, filled = at + bin_step, filled + 1
                    if filled == TILE or (row == bins.rows - 1 and column == bins.columns - 1):
                        write_tile(tile, (filled, run[0]), out, target, lanes)
                        target += filled * out.strides[2]
                        filled = 0

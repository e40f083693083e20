"""Every region op's forward: a region's geometry is placed once, then vectors of channels go by."""

import functools
from typing import Any, TypeAlias

import numpy as np

from cuvision._core.allocation import CACHE_LINE, aligned_empty
from cuvision._core.dtypes import INDEX, Array, compute_dtype
from cuvision._core.regions import ALIGN, MAX, MEAN, PADDING_IMAGE, ROTATED, Bins, Level, Regions
from cuvision._cpu.channels import (
    TILE,
    is_worth_regrouping,
    load_channels,
    run_regrouped,
    vector_form,
    write_tile,
)
from cuvision._cpu.jit import (
    DenseInput,
    DenseOutput,
    Input,
    Output,
    Static,
    chooser,
    inline,
    kernel,
)
from cuvision._cpu.memory import local_array, peek, prefetch, store, zero_of
from cuvision._cpu.regions import first_of_each_image, is_finite, region_table, survey
from cuvision._cpu.roi_rotated import (
    place_frame,
    position_of,
    sample_at,
    sample_columns,
    sample_rows,
    shares_of,
)
from cuvision._cpu.roi_taps import (
    Taps,
    pixels_around,
    place_cells,
    place_samples,
    tap_capacity,
    taps_of,
)
from cuvision._cpu.simd import Vector, cast, fma, maximum, minimum, splat
from cuvision._cpu.threads import spread

# Channels of one image: the images, the first channel's byte, and how many there are at what step.
Source: TypeAlias = tuple[Array, int, tuple[int, int]]

# Taps times channels, at the very most. So small a job needs neither threads nor a good order.
_NOT_WORTH_A_SURVEY = 500_000

placer_for = chooser(
    {ALIGN: place_samples, ROTATED: place_frame, MAX: place_cells, MEAN: place_cells}
)


def roi_forward(levels: list[Level], regions: Regions, bins: Bins, out: Array) -> None:
    """Fill `out`, which is [K, C, rows, columns]."""
    images, (count, channels, rows, columns) = levels[0].images, out.shape
    if len(images) == 0:  # every region is padding
        out[...] = 0
    elif rows > 1 and columns > 1 and out.strides[2] != columns * out.strides[3]:
        dense = aligned_empty(out.shape, out.dtype)  # kernels count a region's bins as one run
        roi_forward(levels, regions, bins, dense)
        out[...] = dense
    else:
        table = region_table(regions, compute_dtype(images.dtype))
        planes = out.reshape(count, channels, rows * columns)
        _, _, height, width = images.shape
        capacity = tap_capacity(bins, height, width)
        if len(levels) == 1 and count * channels * capacity**2 < _NOT_WORTH_A_SURVEY:
            order, scale = np.arange(count), levels[0].scale
            _pool(table, order, scale, bins, capacity, planes, images, 0, slice(None), 0, count)
            return
        for level in levels:
            _pool_level(level, table, bins, planes)


def _pool_level(level: Level, table: Array, bins: Bins, out: Array) -> None:
    images = level.images
    batch, _, height, width = images.shape
    order, places, reads = survey(table, level, bins)
    pool = functools.partial(
        _pool, table, order, level.scale, bins, tap_capacity(bins, height, width), out
    )
    cost = reads * (0.15 * out.shape[1] + 2)
    if bins.group == 1 and is_worth_regrouping(images, reads / (batch * height * width)):
        run_regrouped(images, first_of_each_image(order, places, batch), cost, pool)
    else:
        spread(functools.partial(pool, images, 0, slice(None)), 0, len(order), cost)


def _pool(
    table: Array,
    order: Array,
    scale: float,
    bins: Bins,
    capacity: int,
    out: Array,
    slab: Array,
    first_image: int,
    channels: slice,
    start: int,
    stop: int,
) -> None:
    lanes, form = vector_form(slab, bins.group)
    offsets, weights = np.empty((2, capacity), INDEX), np.empty((2, capacity), table.dtype)
    _pool_regions(
        slab, first_image, table, order, start, stop, scale, bins,
        offsets, weights, out[:, channels], bins.method, lanes, form,
    )  # fmt: skip


@inline
def _weighted_sum(
    source: Source, taps: Taps, row: int, column: int, lanes: int, form: int
) -> Vector:
    images, at, run = source
    offsets, weights = taps
    total = zero = splat(zero_of(weights), lanes)
    for y in taps_of(offsets, 0, row):
        line, across = at + peek(offsets, (0, y)), zero
        for x in taps_of(offsets, 1, column):
            pixel = load_channels(images, line + peek(offsets, (1, x)), run, lanes, form)
            across = fma(pixel, peek(weights, (1, x)), across)
        total = fma(across, peek(weights, (0, y)), total)
    return total


@inline
def _greatest(source: Source, taps: Taps, row: int, column: int, lanes: int, form: int) -> Vector:
    images, at, run = source
    offsets, weights = taps
    ys, xs = taps_of(offsets, 0, row), taps_of(offsets, 1, column)
    best = splat(cast(-np.inf if len(ys) and len(xs) else 0, zero_of(weights)), lanes)
    for y in ys:
        line = at + peek(offsets, (0, y))
        for x in xs:
            best = maximum(
                load_channels(images, line + peek(offsets, (1, x)), run, lanes, form), best
            )
    return best


@inline
def _rotated_mean(
    source: Source, taps: Taps, row: int, column: int, lanes: int, form: int
) -> Vector:
    images, at, run = source
    frame = taps[1]
    _, _, height, width = images.shape
    rows = sample_rows(frame, row, height, width)
    row_share, column_share = shares_of(frame)
    total = zero = splat(zero_of(frame), lanes)
    one: Any = cast(1, row_share)
    for i in range(rows[-1]):
        line, down = zero, sample_at(rows, i)
        columns = sample_columns(frame, column, down, height, width)
        for j in range(columns[-1]):
            y, x = position_of(frame, down, sample_at(columns, j))
            if not (-1 <= y <= height and -1 <= x <= width):
                continue
            top, bottom, lower = pixels_around(y, height)
            left, right, further = pixels_around(x, width)
            for pixel_row, weight in ((top, one - lower), (bottom, lower)):
                start = at + pixel_row * images.strides[2]
                first = load_channels(images, start + left * images.strides[3], run, lanes, form)
                second = load_channels(images, start + right * images.strides[3], run, lanes, form)
                line = fma(first, weight * (one - further), fma(second, weight * further, line))
        if columns[-1]:
            total = fma(line * column_share, row_share, total)
    return total


_pooler_for = chooser(
    {ALIGN: _weighted_sum, ROTATED: _rotated_mean, MAX: _greatest, MEAN: _weighted_sum}
)


@kernel
def _pool_regions(
    images: Input,
    first_image: int,
    table: Input,
    order: DenseInput,
    start: int,
    stop: int,
    scale: float,
    bins: Bins,
    offsets: DenseOutput,
    weights: DenseOutput,
    out: Output,
    method: Static,
    lanes: Static,
    form: Static,
) -> None:
    """Pool regions ``order[start:stop]`` from `images`, a slab that starts at `first_image`."""
    zero, taps = zero_of(images), (offsets, weights)
    tile = local_array(zero, (TILE, lanes))
    channels = out.shape[1]
    image_step, channel_step, row_step, column_step = images.strides
    axes = (
        (images.shape[2], row_step, 0, bins.rows),
        (images.shape[3], column_step, 0, bins.columns),
    )
    bin_step = channel_step if bins.group > 1 else 0
    # Results are written in bursts, so their lines are fetched while the bins are summed.
    block_bytes = lanes * out.itemsize
    upcoming_step = maximum(out.strides[2], block_bytes)
    for position in range(start, stop):
        region = peek(order, (position,))
        image = int(peek(table, (region, 0)))
        reads = image != PADDING_IMAGE and is_finite(table, region)
        blank = splat(zero if image == PADDING_IMAGE else cast(np.nan, zero), lanes)
        if reads:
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
                    pooled = blank
                    if reads:
                        pooled = _pooler_for(method)(
                            (images, at, run), taps, row, column, lanes, form
                        )
                    store(tile, (filled, 0), pooled)
                    at, filled = at + bin_step, filled + 1
                    if filled == TILE or (row == bins.rows - 1 and column == bins.columns - 1):
                        write_tile(tile, (filled, run[0]), out, target, lanes)
                        target += filled * out.strides[2]
                        filled = 0

"""Every region op's backward.

A task owns a part of the gradient: a band of rows, of a vector of channels, of one image. It adds
that image's regions into a channels-last slab in one fixed order, and then writes the slab out. So
the bits do not depend on the threads, and a half gradient is rounded once.
"""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from cuvision._core.devices import zeroed_result
from cuvision._core.dtypes import INDEX, Array, DType, compute_dtype
from cuvision._core.images import flat_planes, shape_of
from cuvision._core.regions import ALIGN, MAX, MEAN, PADDING_IMAGE, ROTATED, Bins, Level, Regions
from cuvision._cpu.channels import (
    ALL_SLABS_BYTES,
    TILE,
    WHOLE,
    is_worth_regrouping,
    lanes_for,
    load_channels,
    read_tile,
    regroup_rows,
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
from cuvision._cpu.memory import load, local_array, peek, store, zero_of
from cuvision._cpu.regions import first_of_each_image, hull_of, is_finite, region_table, survey
from cuvision._cpu.roi_forward import Source, placer_for
from cuvision._cpu.roi_rotated import (
    part_between,
    position_of,
    sample_at,
    sample_columns,
    sample_rows,
    shares_of,
)
from cuvision._cpu.roi_taps import Taps, pixels_around, tap_capacity, taps_of
from cuvision._cpu.simd import Vector, cast, fma, maximum, minimum, splat, where
from cuvision._cpu.threads import share, threads_for

_SLAB_BYTES = 4 << 20  # for each thread
_MOST_SLAB_BYTES = 1 << 30

# A slab, [pixel, lane]; the first row that it holds and the end; the image's height and width.
Band: TypeAlias = tuple[Array, int, int, int, int]


class Part(NamedTuple):
    image: int
    channel: int  # the first, counted as in grad_output
    top: int
    bottom: int
    only_bin: int  # for position-sensitive ops, whose bins have channels of their own; else -1


def roi_backward(
    grads: Array,
    level: Level,
    regions: Regions,
    bins: Bins,
    channels_last: bool,
    dtype: DType,
    deterministic: bool,
) -> Array:
    """The gradient of a level's images, from `grads`, which is [K, C, rows, columns]."""
    images, channels, real = level.images, grads.shape[1], compute_dtype(dtype)
    batch, _, height, width = images.shape
    gradient = zeroed_result(grads, shape_of(images, channels_last), dtype)
    planes, grads = flat_planes(gradient, channels_last), grads.reshape(*grads.shape[:2], -1)
    table = region_table(regions, real)
    order, places, reads = survey(table, level, bins)
    starts = first_of_each_image(order, places, batch)
    threads = threads_for(reads * (0.2 * channels + 2))

    lanes, form = lanes_for(channels), WHOLE
    slab_bytes = min(_SLAB_BYTES, ALL_SLABS_BYTES // threads)
    regroups = bins.method == MAX and height * width * lanes * real.itemsize <= slab_bytes
    regroups = regroups and is_worth_regrouping(images, reads / (batch * height * width))
    if bins.method == MAX and not regroups:
        lanes, form = vector_form(images)
        # Each band that a bin reaches searches all of it, so there are as few as memory allows.
        slab_bytes = max(slab_bytes, min(images.size * real.itemsize // threads, _MOST_SLAB_BYTES))
    owners = list(
        itertools.product(
            [image for image in range(batch) if starts[image] < starts[image + 1]],
            range(0, channels, lanes),
            range(bins.group) if bins.group > 1 else [-1],
        )
    )
    bands = 1 if bins.method == MAX or threads == 1 else -(-2 * threads // len(owners))
    band_rows = max(min(-(-height // bands), slab_bytes // (width * lanes * real.itemsize)), 1)
    parts = [
        Part(image, channel, top, min(top + band_rows, height), only_bin)
        for image, channel, only_bin in owners
        for top in range(0, height, band_rows)
    ]
    capacity = tap_capacity(bins, height, width)

    def worker(mine: Iterator[Part]) -> None:
        slab, extents = np.zeros((band_rows * width, lanes), real), np.empty((band_rows, 2), INDEX)
        offsets, weights = np.empty((2, capacity), INDEX), np.empty((2, capacity), real)
        copy = np.zeros((1, height, width, lanes), real) if regroups else None
        for part in mine:
            source = images[part.image, None, part.channel : part.channel + lanes]
            if copy is not None:
                regroup_rows(source, copy, 0, height)
                source = copy.transpose(0, 3, 1, 2)
            _add_regions(
                grads, source, table, order[starts[part.image] : starts[part.image + 1]],
                level.scale, bins, part, offsets, weights, slab, extents,
                planes[:, max(part.only_bin, 0) :: bins.group], bins.method, lanes, form,
            )  # fmt: skip

    share(worker, parts, threads)
    return gradient


@inline
def _add(slab: Array, pixel: int, grad: Vector, weight: Any, lanes: int) -> None:
    at = pixel * lanes * slab.itemsize
    store(slab, at, fma(grad, weight, load(slab, at, lanes)))


@inline
def _to_taps(
    grad: Vector, band: Band, source: Source, taps: Taps, at: tuple[int, int], lanes: int, form: int
) -> None:
    slab, top, bottom, _, width = band
    offsets, weights = taps
    for y in taps_of(offsets, 0, at[0]):
        row = peek(offsets, (0, y))
        if top <= row < bottom:
            line, share = (row - top) * width, grad * peek(weights, (0, y))
            for x in taps_of(offsets, 1, at[1]):
                _add(slab, line + peek(offsets, (1, x)), share, peek(weights, (1, x)), lanes)


@inline
def _to_maxima(
    grad: Vector, band: Band, source: Source, taps: Taps, at: tuple[int, int], lanes: int, form: int
) -> None:
    slab, top, bottom, _, width = band
    images, _, run = source
    offsets, _ = taps
    ys = taps_of(offsets, 0, at[0])
    if (
        not len(ys)
        or peek(offsets, (0, ys.start)) >= bottom
        or peek(offsets, (0, ys.stop - 1)) < top
    ):
        return
    best, places = splat(cast(-np.inf, grad), lanes), splat(np.int32(-1), lanes)
    for y in ys:
        row = peek(offsets, (0, y))
        for x in taps_of(offsets, 1, at[1]):
            column = peek(offsets, (1, x))
            start = row * images.strides[2] + column * images.strides[3]
            pixel = cast(load_channels(images, start, run, lanes, form), grad)
            place = (row - top) * width + column if top <= row < bottom else -1
            best, places = maximum(pixel, best), where(pixel > best, np.int32(place), places)
    shares, owners = local_array(grad, (lanes,)), local_array(places, (lanes,))
    store(shares, (0,), grad)
    store(owners, (0,), places)
    for lane in range(run[0]):
        own = (peek(owners, (lane,)), lane)
        if own[0] >= 0:
            store(slab, own, peek(slab, own) + peek(shares, (lane,)))


@inline
def _to_samples(
    grad: Vector, band: Band, source: Source, taps: Taps, at: tuple[int, int], lanes: int, form: int
) -> None:
    slab, first_row, end_row, height, width = band
    frame = taps[1]
    rows = sample_rows(frame, at[0], height, width)
    row_share, column_share = shares_of(frame)
    grad, one = grad * row_share * column_share, cast(1, row_share)
    for i in range(rows[-1]):
        down = sample_at(rows, i)
        # These are the whole image's, so that a sample's position does not depend on the band.
        columns = sample_columns(frame, at[1], down, height, width)
        for j in part_between(frame, down, columns, first_row - 1, end_row):
            y, x = position_of(frame, down, sample_at(columns, j))
            if not (first_row - 1 <= y <= end_row and -1 <= x <= width):
                continue
            top, bottom, lower = pixels_around(y, height)
            left, right, further = pixels_around(x, width)
            for row, weight in ((top, one - lower), (bottom, lower)):
                if first_row <= row < end_row:
                    line = (row - first_row) * width
                    _add(slab, line + left, grad, weight * (one - further), lanes)
                    _add(slab, line + right, grad, weight * further, lanes)


_adder_for = chooser({ALIGN: _to_taps, ROTATED: _to_samples, MAX: _to_maxima, MEAN: _to_taps})


@kernel
def _add_regions(
    grads: Input,
    images: Input,
    table: Input,
    order: DenseInput,
    scale: float,
    bins: Bins,
    part: Part,
    offsets: DenseOutput,
    weights: DenseOutput,
    slab: DenseOutput,
    extents: DenseOutput,
    planes: Output,
    method: Static,
    lanes: Static,
    form: Static,
) -> None:
    """Write one part of `planes`. `images` is its channels. `slab` starts and ends as zeros."""
    zero, taps = zero_of(slab), (offsets, weights)
    tile = local_array(zero, (TILE, lanes))
    for location in range(TILE):
        store(tile, (location, 0), splat(zero, lanes))
    _, _, height, width = images.shape
    band = slab, part.top, part.bottom, height, width
    count = minimum(grads.shape[1] - part.channel, lanes)
    source = images, 0, (count, images.strides[1])
    first_row, first_column = divmod(maximum(part.only_bin, 0), bins.columns)
    rows, columns = (
        (bins.rows, bins.columns) if part.only_bin < 0 else (first_row + 1, first_column + 1)
    )
    axes = (height, 1, first_row, rows), (width, 1, first_column, columns)
    for row in range(part.bottom - part.top):  # the columns that may have been added to
        store(extents, (row, 0), width)
        store(extents, (row, 1), 0)

    for position in range(len(order)):
        region = peek(order, (position,))
        if peek(table, (region, 0)) == PADDING_IMAGE or not is_finite(table, region):
            continue
        x1, y1, x2, y2 = hull_of(table, region, scale, method)
        margin = 4 + 1e-6 * (abs(x1) + abs(y1) + abs(x2) + abs(y2))  # for taps, and for rounding
        top, bottom = _span(y1 - margin, y2 + margin, part.top, part.bottom)
        left, right = _span(x1 - margin, x2 + margin, 0, width)
        if top >= bottom or left >= right:
            continue
        for row in range(top - part.top, bottom - part.top):
            store(extents, (row, 0), minimum(peek(extents, (row, 0)), left))
            store(extents, (row, 1), maximum(peek(extents, (row, 1)), right))

        placer_for(method)(table, region, cast(scale, zero), bins, axes, taps)
        first = region * grads.strides[0] + part.channel * grads.strides[1]
        loaded, end = -TILE, (rows - 1) * bins.columns + columns
        for row in range(first_row, rows):
            for column in range(first_column, columns):
                location = row * bins.columns + column
                if location >= loaded + TILE:
                    loaded, size = location, (minimum(end - location, TILE), count)
                    read_tile(grads, first + location * grads.strides[2], size, tile, lanes)
                grad = load(tile, (location - loaded, 0), lanes)
                _adder_for(method)(grad, band, source, taps, (row, column), lanes, form)

    first = part.image * planes.strides[0] + part.channel * planes.strides[1]
    for row in range(part.bottom - part.top):
        left, right = peek(extents, (row, 0)), peek(extents, (row, 1))
        if left < right:
            at = first + ((part.top + row) * width + left) * planes.strides[2]
            write_tile(slab[row * width + left :], (right - left, count), planes, at, lanes)
            for pixel in range(row * width + left, row * width + right):
                store(slab, (pixel, 0), splat(zero, lanes))


@inline
def _span(low: float, high: float, start: int, stop: int) -> tuple[int, int]:
    """The part of [start, stop) that lies between two floats. NaN reaches as far as it can."""
    return int(minimum(maximum(low, start), stop)), int(maximum(minimum(high, stop), start))

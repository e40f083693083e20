"""Every region op's backward.

A task owns a band of rows of one image's gradient, for one vector of channels. It adds that image's
regions into a channels-last slab in a fixed order, and then writes the slab out. So the result does
not depend on the number of threads, and a half-precision gradient is rounded only once.
"""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from cuvision._core.devices import zeroed_result
from cuvision._core.dtypes import INDEX, Array, DType, compute_dtype_for
from cuvision._core.images import flat_nchw, shape_of
from cuvision._cpu.channel_vectors import (
    ALL_SLABS_BYTES,
    TILE,
    WHOLE,
    channel_load_kind,
    is_worth_transposing,
    lanes_for_channels,
    load_channels,
    read_tile,
    rows_to_nhwc,
    write_tile,
)
from cuvision._cpu.jit import DenseOutput, Input, Output, Static, chooser, inline, kernel
from cuvision._cpu.simd.memory import load, load_scalar, local_array, store, zero_of
from cuvision._cpu.simd.vectors import Vector, cast, fma, maximum, minimum, splat, where
from cuvision._cpu.threads import Piece, pieces, run_tasks, threads_for
from cuvision._ops.regions.cpu.roi_forward import ChannelSource, placer_for
from cuvision._ops.regions.cpu.roi_rotated import (
    image_position,
    sample_at,
    sample_columns,
    sample_rows,
    sample_weights,
    samples_in_band,
)
from cuvision._ops.regions.cpu.roi_table import (
    LevelRegions,
    bounding_box,
    image_starts,
    is_finite,
    region_table,
    sort_regions,
)
from cuvision._ops.regions.cpu.roi_taps import BinTaps, pixels_around, tap_capacity, taps_of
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

_SLAB_BYTES = 4 << 20  # for each thread
_MAX_SLAB_BYTES = 1 << 30

# A [pixel, lane] slab, the (start, stop) of its rows, and the image's (height, width).
Band: TypeAlias = tuple[Array, int, int, int, int]


class BandTask(NamedTuple):
    """The part of the gradient that one task writes."""

    image: int
    channel: int  # the first of a vector of channels, numbered as in grad_output
    top: int
    bottom: int
    only_bin: int  # the task's bin if the op is position-sensitive, else -1


class BandScratch(NamedTuple):
    """A thread's scratch memory."""

    slab: DenseOutput  # [pixel, lane] sums for a band: all zeros between tasks
    extents: DenseOutput  # the (start, stop) of the touched columns in each row of the band
    taps: BinTaps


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
    images, channels, compute_dtype = level.images, grads.shape[1], compute_dtype_for(dtype)
    batch, _, height, width = images.shape
    gradient = zeroed_result(grads, shape_of(images, channels_last), dtype)
    planes, grads = flat_nchw(gradient, channels_last), grads.reshape(*grads.shape[:2], -1)
    table = region_table(regions, compute_dtype)
    order, keys, reads = sort_regions(table, level, bins)
    starts = image_starts(order, keys, batch)
    threads = threads_for(reads * (0.2 * channels + 2))

    lanes, form = lanes_for_channels(channels), WHOLE
    slab_bytes = min(_SLAB_BYTES, ALL_SLABS_BYTES // threads)
    transposes = (
        bins.method == BIN_MAX and height * width * lanes * compute_dtype.itemsize <= slab_bytes
    )
    transposes = transposes and is_worth_transposing(images, reads / (batch * height * width))
    if bins.method == BIN_MAX and not transposes:
        lanes, form = channel_load_kind(images)
        # Every band that a bin reaches searches the whole bin for its maximum, so use as few bands
        # as memory allows.
        slab_bytes = max(
            slab_bytes, min(images.size * compute_dtype.itemsize // threads, _MAX_SLAB_BYTES)
        )
    slices = list(
        itertools.product(
            [image for image in range(batch) if starts[image] < starts[image + 1]],
            range(0, channels, lanes),
            range(bins.group) if bins.group > 1 else [-1],
        )
    )
    bands = 1 if bins.method == BIN_MAX or threads == 1 else -(-2 * threads // len(slices))
    band_rows = max(
        min(-(-height // bands), slab_bytes // (width * lanes * compute_dtype.itemsize)), 1
    )
    tasks = [
        BandTask(image, channel, top, min(top + band_rows, height), only_bin)
        for image, channel, only_bin in slices
        for top in range(0, height, band_rows)
    ]
    capacity = tap_capacity(bins, height, width)
    region_cost = reads * (0.2 * lanes + 2) / (max(len(order), 1) * bins.group)

    def worker(queue: Iterator[BandTask]) -> None:
        scratch = BandScratch(
            np.zeros((band_rows * width, lanes), compute_dtype),
            np.empty((band_rows, 2), INDEX),
            BinTaps(np.empty((2, capacity), INDEX), np.empty((2, capacity), compute_dtype)),
        )
        copy = np.zeros((1, height, width, lanes), compute_dtype) if transposes else None
        for task in queue:
            source = images[task.image, None, task.channel : task.channel + lanes]
            if copy is not None:
                rows_to_nhwc(source, copy, 0, height)
                source = copy.transpose(0, 3, 1, 2)
            in_image = order[starts[task.image] : starts[task.image + 1]]
            own = LevelRegions(table, in_image, level.scale, bins)
            target = planes[:, max(task.only_bin, 0) :: bins.group]
            for piece in pieces(0, len(in_image), len(in_image) * region_cost):
                _add_regions(
                    grads, source, own, task, piece, scratch, target, bins.method, lanes, form
                )

    run_tasks(worker, tasks, threads)
    return gradient


@inline
def _add(slab: Array, pixel: int, grad: Vector, weight: Any, lanes: int) -> None:
    at = pixel * lanes * slab.itemsize
    store(slab, at, fma(grad, weight, load(slab, at, lanes)))


@inline
def _add_to_taps(
    grad: Vector,
    band: Band,
    source: ChannelSource,
    taps: BinTaps,
    at: tuple[int, int],
    lanes: int,
    form: int,
) -> None:
    """Add the gradient of the bin at (row, column) `at`, times each tap's weight, to the band."""
    slab, top, bottom, _, width = band
    offsets, weights = taps
    for y in taps_of(offsets, 0, at[0]):
        row = load_scalar(offsets, (0, y))
        if top <= row < bottom:
            line, row_grad = (row - top) * width, grad * load_scalar(weights, (0, y))
            for x in taps_of(offsets, 1, at[1]):
                pixel = line + load_scalar(offsets, (1, x))
                _add(slab, pixel, row_grad, load_scalar(weights, (1, x)), lanes)


@inline
def _add_to_maxima(
    grad: Vector,
    band: Band,
    source: ChannelSource,
    taps: BinTaps,
    at: tuple[int, int],
    lanes: int,
    form: int,
) -> None:
    """Add a bin's gradient to each channel's first maximum, if that pixel is in the band."""
    slab, top, bottom, _, width = band
    images, _, run = source
    offsets, _ = taps
    ys = taps_of(offsets, 0, at[0])
    if (
        not len(ys)
        or load_scalar(offsets, (0, ys.start)) >= bottom
        or load_scalar(offsets, (0, ys.stop - 1)) < top
    ):
        return
    best, argmax = splat(cast(-np.inf, grad), lanes), splat(np.int32(-1), lanes)
    for y in ys:
        row = load_scalar(offsets, (0, y))
        for x in taps_of(offsets, 1, at[1]):
            column = load_scalar(offsets, (1, x))
            start = row * images.strides[2] + column * images.strides[3]
            pixel = cast(load_channels(images, start, run, lanes, form), grad)
            slab_pixel = (row - top) * width + column if top <= row < bottom else -1
            best, argmax = maximum(pixel, best), where(pixel > best, np.int32(slab_pixel), argmax)
    lane_grads, lane_pixels = local_array(grad, (lanes,)), local_array(argmax, (lanes,))
    store(lane_grads, (0,), grad)
    store(lane_pixels, (0,), argmax)
    for lane in range(run[0]):
        target = (load_scalar(lane_pixels, (lane,)), lane)
        if target[0] >= 0:
            store(slab, target, load_scalar(slab, target) + load_scalar(lane_grads, (lane,)))


@inline
def _add_to_samples(
    grad: Vector,
    band: Band,
    source: ChannelSource,
    taps: BinTaps,
    at: tuple[int, int],
    lanes: int,
    form: int,
) -> None:
    """Add a rotated bin's gradient to the band's pixels around each of its samples."""
    slab, first_row, end_row, height, width = band
    frame = taps.weights
    rows = sample_rows(frame, at[0], height, width)
    row_weight, column_weight = sample_weights(frame)
    grad, one = grad * row_weight * column_weight, cast(1, row_weight)
    for i in range(rows[-1]):
        frame_y = sample_at(rows, i)
        # Clipped to the image, not the band, so that a sample's position is the same in every band.
        columns = sample_columns(frame, at[1], frame_y, height, width)
        for j in samples_in_band(frame, frame_y, columns, first_row - 1, end_row):
            y, x = image_position(frame, frame_y, sample_at(columns, j))
            if not (first_row - 1 <= y <= end_row and -1 <= x <= width):
                continue
            top, bottom, fraction_y = pixels_around(y, height)
            left, right, fraction_x = pixels_around(x, width)
            for row, weight in ((top, one - fraction_y), (bottom, fraction_y)):
                if first_row <= row < end_row:
                    line = (row - first_row) * width
                    _add(slab, line + left, grad, weight * (one - fraction_x), lanes)
                    _add(slab, line + right, grad, weight * fraction_x, lanes)


_adder_for = chooser(
    {
        BIN_ALIGN: _add_to_taps,
        BIN_ROTATED: _add_to_samples,
        BIN_MAX: _add_to_maxima,
        BIN_MEAN: _add_to_taps,
    }
)


@kernel
def _add_regions(
    grads: Input,
    images: Input,
    regions: LevelRegions,
    task: BandTask,
    piece: Piece,
    scratch: BandScratch,
    planes: Output,
    method: Static,
    lanes: Static,
    form: Static,
) -> None:
    """Add a piece of the regions to the slab. The last piece writes it to [N, C, pixels] `planes`.

    `images` holds just the task's image and channels. The pixels are read only to find maxima.
    """
    table, order, scale, bins = regions
    slab, extents, taps = scratch
    zero = zero_of(slab)
    tile = local_array(zero, (TILE, lanes))
    for location in range(TILE):
        store(tile, (location, 0), splat(zero, lanes))
    _, _, height, width = images.shape
    band = slab, task.top, task.bottom, height, width
    count = minimum(grads.shape[1] - task.channel, lanes)
    source = images, 0, (count, images.strides[1])
    first_row, first_column = divmod(maximum(task.only_bin, 0), bins.columns)
    rows, columns = (
        (bins.rows, bins.columns) if task.only_bin < 0 else (first_row + 1, first_column + 1)
    )
    axes = (height, 1, first_row, rows), (width, 1, first_column, columns)
    for row in range(task.bottom - task.top if piece.is_first else 0):
        store(extents, (row, 0), width)
        store(extents, (row, 1), 0)

    for position in range(piece.start, piece.stop):
        region = load_scalar(order, (position,))
        if load_scalar(table, (region, 0)) == PADDING_IMAGE or not is_finite(table, region):
            continue
        x1, y1, x2, y2 = bounding_box(table, region, scale, method)
        margin = 4 + 1e-6 * (abs(x1) + abs(y1) + abs(x2) + abs(y2))  # for tap reach and rounding
        top, bottom = _clipped_range(y1 - margin, y2 + margin, task.top, task.bottom)
        left, right = _clipped_range(x1 - margin, x2 + margin, 0, width)
        if top >= bottom or left >= right:
            continue
        for row in range(top - task.top, bottom - task.top):
            store(extents, (row, 0), minimum(load_scalar(extents, (row, 0)), left))
            store(extents, (row, 1), maximum(load_scalar(extents, (row, 1)), right))

        placer_for(method)(table, region, cast(scale, zero), bins, axes, taps)
        first = region * grads.strides[0] + task.channel * grads.strides[1]
        loaded, end = -TILE, (rows - 1) * bins.columns + columns
        for row in range(first_row, rows):
            for column in range(first_column, columns):
                location = row * bins.columns + column
                if location >= loaded + TILE:
                    loaded, size = location, (minimum(end - location, TILE), count)
                    read_tile(grads, first + location * grads.strides[2], size, tile, lanes)
                grad = load(tile, (location - loaded, 0), lanes)
                _adder_for(method)(grad, band, source, taps, (row, column), lanes, form)

    first = task.image * planes.strides[0] + task.channel * planes.strides[1]
    for row in range(task.bottom - task.top if piece.is_last else 0):
        left, right = load_scalar(extents, (row, 0)), load_scalar(extents, (row, 1))
        if left < right:
            at = first + ((task.top + row) * width + left) * planes.strides[2]
            write_tile(slab[row * width + left :], (right - left, count), planes, at, lanes)
            for pixel in range(row * width + left, row * width + right):
                store(slab, (pixel, 0), splat(zero, lanes))


@inline
def _clipped_range(low: float, high: float, start: int, stop: int) -> tuple[int, int]:
    """The part of [start, stop) that lies between two floats. A NaN bound does not clip."""
    return int(minimum(maximum(low, start), stop)), int(maximum(minimum(high, stop), start))

"""Pooling planes: down each window's columns as the rows are read, and then across."""

import functools

import numpy as np

from cuvision._core.dtypes import Array
from cuvision._core.pooling import MAX, MEAN
from cuvision._core.windows import Window
from cuvision._cpu.bands import (
    LEAST_LANES,
    Banding,
    Sliding,
    band_at,
    fill_line,
    plan_sliding,
    pooled,
    start_of_row,
)
from cuvision._cpu.jit import DenseInput, DenseOutput, Input, Output, Static, kernel
from cuvision._cpu.memory import load, peek, store, zero_of
from cuvision._cpu.simd import cast, lane_numbers, lane_sum, minimum, splat, where
from cuvision._cpu.threads import spread
from cuvision._cpu.windows import row_taps

_PART = 512  # pixels that are summed apart, or a large plane's sum would outgrow its terms


def plan_pooling(images: Array, window: Window, method: int, out: Array) -> Sliding | None:
    """Two lines of a slab take turns to hold pooled rows, so it is planned for a flat window."""
    across = window._replace(rows=1, row_stride=1)
    sliding = plan_sliding(images, across, out, -np.inf if method == MAX else 0)
    return sliding and sliding._replace(window=window)


def pool_planes(images: Array, sliding: Sliding, divisors: list[Array] | None, out: Array) -> None:
    """The mean, with `divisors` by row and by column, or without them the maximum."""
    window, banding, _, places, real = sliding
    method, (rows, columns) = (MEAN, divisors) if divisors else (MAX, np.empty((2, 0), real))

    def work(start: int, stop: int) -> None:
        arrays = places, rows, columns, sliding.new_slab(), out
        _pool(images, window, banding, *arrays, method, sliding.lanes, start, stop)

    cost = 0.1 * images.size + 0.05 * out.size * (
        window.rows * window.column_stride + window.columns
    )
    spread(work, 0, sliding.bands_in(images), cost)


@kernel
def _pool(
    images: Input,
    window: Window,
    banding: Banding,
    places: DenseInput,
    row_divisors: DenseInput,
    column_divisors: DenseInput,
    slab: DenseOutput,
    out: Output,
    method: Static,
    lanes: Static,
    start: int,
    stop: int,
) -> None:
    """Bands [start, stop)."""
    columns, step = banding.columns, window.row_dilation * images.strides[2]
    for number in range(start, stop):
        band = image, channel, first_row, row_stop = band_at(banding, number, images)
        # A line is pooled once the next is filled: a load waits long for stores that it straddles.
        for row in range(first_row, row_stop + 1):
            if row < row_stop:
                top, first, end = row_taps(window, row, images)
                source = start_of_row(images, band, top) + first * step, step, end - first
                fill_line(images, source, window, banding, slab, row & 1, method)
            for next_column in range(0, columns if row > first_row else 0, lanes):
                column = minimum(next_column, columns - lanes)
                at = ((row - 1) & 1) * slab.strides[0] + column * slab.itemsize
                total = load(slab, at, lanes)
                for tap in range(1, len(places)):
                    total = pooled(total, load(slab, at + peek(places, (tap,)), lanes), method)
                if method == MEAN:
                    divisors = load(column_divisors, (column,), lanes)
                    total = total / (divisors * peek(row_divisors, (row - 1,)))
                store(out, (image, channel, row - 1, column), total)


def is_whole_plane(images: Array, window: Window, out: Array) -> bool:
    """Whether the one window is all of a plane, whose pixels lie end to end."""
    is_whole = out.shape[2:] == (1, 1) and (window.rows, window.columns) == images.shape[2:]
    is_whole = is_whole and window.top == window.left == 0
    return bool(is_whole and window.taps >= LEAST_LANES and images[0, 0].flags.c_contiguous)


def average_planes(images: Array, divisor: int, out: Array) -> None:
    work = functools.partial(_average_planes, images, float(divisor), out)
    spread(work, 0, out.size, 0.05 * images.size + 4 * out.size)


@kernel
def _average_planes(images: Input, divisor: float, out: Output, start: int, stop: int) -> None:
    _, channels, height, width = images.shape
    zero, area = splat(zero_of(out), LEAST_LANES), height * width
    # The last vector is moved back over the one before it, and counts only the lanes that are new.
    last = (area - 1) & -LEAST_LANES
    is_new = lane_numbers(LEAST_LANES) >= last + LEAST_LANES - area
    image, channel = divmod(start, channels)
    for _ in range(start, stop):
        plane = image * images.strides[0] + channel * images.strides[1]
        tail = load(images, plane + (area - LEAST_LANES) * images.itemsize, LEAST_LANES)
        total = where(is_new, tail, 0)
        for first in range(0, last, _PART):
            part = zero
            for pixel in range(first, minimum(first + _PART, last), LEAST_LANES):
                part += load(images, plane + pixel * images.itemsize, LEAST_LANES)
            total += part
        store(out, (image, channel, 0, 0), lane_sum(total) / cast(divisor, zero_of(out)))
        image, channel = (image, channel + 1) if channel + 1 < channels else (image + 1, 0)

"""Pooling planes in two passes: vertically as the rows are read, and then horizontally."""

import functools
from typing import NamedTuple

import numpy as np

from cuvision._core.dtypes import Array
from cuvision._core.windows import Window
from cuvision._cpu.jit import DenseInput, DenseOutput, Input, Output, Static, kernel
from cuvision._cpu.row_bands import (
    MAX_OF_ROWS,
    MIN_BAND_LANES,
    SUM_OF_ROWS,
    Banding,
    SlabLayout,
    band_at,
    fill_line,
    plan_slab,
    pooled,
    start_of_row,
)
from cuvision._cpu.simd.memory import load, load_scalar, store, zero_of
from cuvision._cpu.simd.vectors import cast, lane_numbers, lane_sum, minimum, splat, where
from cuvision._cpu.threads import parallel_for
from cuvision._cpu.windows import row_taps

_CHUNK_PIXELS = 512  # pixels in each partial sum, which limits a large plane's rounding error


class _WindowTables(NamedTuple):
    tap_offsets: DenseInput  # the byte offset of each column of taps, in a line of the slab
    row_divisors: DenseInput  # both divisor arrays are empty for max pooling
    column_divisors: DenseInput


def plan_pooling(images: Array, window: Window, method: int, out: Array) -> SlabLayout | None:
    """`plan_slab` for a window of one row, since the slab holds rows that are already pooled.

    The kernel uses two lines of the slab in turn.
    """
    one_row = window._replace(rows=1, row_stride=1)
    slab_layout = plan_slab(images, one_row, out, -np.inf if method == MAX_OF_ROWS else 0)
    return slab_layout and slab_layout._replace(window=window)


def pool_planes(
    images: Array, slab_layout: SlabLayout, divisors: list[Array] | None, out: Array
) -> None:
    """Take the mean, with the row and column `divisors`, or the maximum if they are None."""
    window, banding, _, tap_offsets, compute_dtype = slab_layout
    rows, columns = divisors or np.empty((2, 0), compute_dtype)
    tables = _WindowTables(tap_offsets, rows, columns)
    method = SUM_OF_ROWS if divisors else MAX_OF_ROWS

    def work(start: int, stop: int) -> None:
        slab = slab_layout.new_slab()
        _pool_bands(
            images, window, banding, tables, slab, out, method, slab_layout.lanes, start, stop
        )

    reads = window.rows * window.column_stride + window.columns
    cost = 0.1 * images.size + 0.05 * out.size * reads
    parallel_for(work, 0, slab_layout.bands_in(images), cost)


@kernel
def _pool_bands(
    images: Input,
    window: Window,
    banding: Banding,
    tables: _WindowTables,
    slab: DenseOutput,
    out: Output,
    method: Static,
    lanes: Static,
    start: int,
    stop: int,
) -> None:
    """Pool bands [start, stop)."""
    tap_offsets, row_divisors, column_divisors = tables
    columns, step = banding.columns, window.row_dilation * images.strides[2]
    for number in range(start, stop):
        band = image, channel, first_row, row_stop = band_at(banding, number, images)
        # Each line is read only after the next is filled, because a load that straddles two recent
        # stores stalls.
        for row in range(first_row, row_stop + 1):
            if row < row_stop:
                top, first, end = row_taps(window, row, images)
                source = start_of_row(images, band, top) + first * step, step, end - first
                fill_line(images, source, window, banding, slab, row & 1, method)
            for next_column in range(0, columns if row > first_row else 0, lanes):
                column = minimum(next_column, columns - lanes)
                at = ((row - 1) & 1) * slab.strides[0] + column * slab.itemsize
                total = load(slab, at, lanes)
                for tap in range(1, len(tap_offsets)):
                    total = pooled(
                        total, load(slab, at + load_scalar(tap_offsets, (tap,)), lanes), method
                    )
                if method == SUM_OF_ROWS:
                    divisors = load(column_divisors, (column,), lanes)
                    total = total / (divisors * load_scalar(row_divisors, (row - 1,)))
                store(out, (image, channel, row - 1, column), total)


def is_whole_plane(images: Array, window: Window, out: Array) -> bool:
    """Whether this is global pooling of contiguous planes that fill at least one vector."""
    is_whole = out.shape[2:] == (1, 1) and (window.rows, window.columns) == images.shape[2:]
    is_whole = is_whole and window.top == window.left == 0
    return bool(is_whole and window.taps >= MIN_BAND_LANES and images[0, 0].flags.c_contiguous)


def average_planes(images: Array, divisor: int, out: Array) -> None:
    work = functools.partial(_average_planes, images, float(divisor), out)
    parallel_for(work, 0, out.size, 0.05 * images.size + 4 * out.size)


@kernel
def _average_planes(images: Input, divisor: float, out: Output, start: int, stop: int) -> None:
    _, channels, height, width = images.shape
    zero, area = splat(zero_of(out), MIN_BAND_LANES), height * width
    # The last vector is shifted back to overlap the previous one, so only its new lanes count.
    last = (area - 1) & -MIN_BAND_LANES
    is_new = lane_numbers(MIN_BAND_LANES) >= last + MIN_BAND_LANES - area
    image, channel = divmod(start, channels)
    for _ in range(start, stop):
        plane = image * images.strides[0] + channel * images.strides[1]
        tail = load(images, plane + (area - MIN_BAND_LANES) * images.itemsize, MIN_BAND_LANES)
        total = where(is_new, tail, 0)
        for first in range(0, last, _CHUNK_PIXELS):
            chunk_sum = zero
            for pixel in range(first, minimum(first + _CHUNK_PIXELS, last), MIN_BAND_LANES):
                chunk_sum += load(images, plane + pixel * images.itemsize, MIN_BAND_LANES)
            total += chunk_sum
        store(out, (image, channel, 0, 0), lane_sum(total) / cast(divisor, zero_of(out)))
        image, channel = (image, channel + 1) if channel + 1 < channels else (image + 1, 0)

"""Max pooling of planes with indices, vectorised along the result's columns."""

from typing import NamedTuple, TypeAlias

import numpy as np

from cuvision._core.allocation import CACHE_LINE
from cuvision._core.dtypes import Array
from cuvision._core.windows import Window
from cuvision._cpu.jit import DenseInput, DenseOutput, Input, Output, inline, kernel
from cuvision._cpu.row_bands import (
    MAX_BAND_LANES,
    MIN_BAND_LANES,
    ROWS,
    Band,
    Banding,
    SlabLayout,
    band_at,
    fill_slab,
    plan_slab,
    start_of_row,
)
from cuvision._cpu.simd.memory import load, load_scalar, prefetch, store, zero_of
from cuvision._cpu.simd.vectors import Vector, cast, lane_numbers, mask_bits, minimum, splat, where
from cuvision._cpu.threads import parallel_for
from cuvision._cpu.windows import column_taps, row_taps
from cuvision._ops.pooling.params import NO_PIXEL

_LANES = MIN_BAND_LANES  # the maxima and indices of four rows fill half of AVX2's registers
_NO_TAP = -1

# The largest value so far, and its pixel's index relative to the window's first tap.
RunningMax: TypeAlias = tuple[Vector, Vector]


class PlaneArgmax(NamedTuple):
    """How to find the maxima of planes, and their indices."""

    slab_layout: SlabLayout
    index_offsets: Array  # each tap's pixel index, relative to the first tap's

    def fill_bands(
        self, images: Array, slab: Array, maxima: Array, indices: Array, bands: range
    ) -> None:
        """Fill the `bands` of `indices`, and of `maxima` unless that is empty."""
        window, banding, _, tap_offsets, _ = self.slab_layout
        arrays = tap_offsets, self.index_offsets, slab, maxima, indices
        _argmax_bands(images, window, banding, *arrays, bands.start, bands.stop)


def plan_argmax(images: Array, window: Window, indices: Array) -> PlaneArgmax | None:
    """None if `plan_slab` refuses the images, or a relative index might not fit in int32."""
    slab_layout, (row_span, column_span) = plan_slab(images, window, indices, -np.inf), window.spans
    if slab_layout is None or row_span * images.shape[3] + column_span >= 2**31:
        return None
    rows = np.arange(0, row_span, window.row_dilation) * images.shape[3]
    index_offsets = np.add.outer(rows, np.arange(0, column_span, window.column_dilation))
    return PlaneArgmax(slab_layout, index_offsets.astype(np.int32).ravel())


def argmax_planes(images: Array, argmax: PlaneArgmax, maxima: Array, indices: Array) -> None:
    slab_layout = argmax.slab_layout

    def work(start: int, stop: int) -> None:
        argmax.fill_bands(images, slab_layout.new_slab(), maxima, indices, range(start, stop))

    cost = 0.15 * images.size + maxima.size * (0.5 + 0.1 * slab_layout.window.taps)
    parallel_for(work, 0, slab_layout.bands_in(images), cost)


@inline
def _load_rows(slab: Array, window: Window, at: int, lanes: int) -> tuple[Vector, ...]:
    """Load one tap for `ROWS` result rows. Rows past the band's end hold unspecified values."""
    step = window.row_stride * slab.strides[0]
    first, second = load(slab, at, lanes), load(slab, at + step, lanes)
    return first, second, load(slab, at + 2 * step, lanes), load(slab, at + 3 * step, lanes)


@inline
def _prefetch_next(images: Array, window: Window, band: Band, row: int, column: int) -> None:
    """Prefetch part of the next band's input, so that memory is busy while this band computes."""
    _, _, first, end = band
    y = (row + end - first) * window.row_stride + (window.rows - 1) * window.row_dilation
    lines = ROWS * minimum(window.row_stride * window.column_stride, 4)
    at = start_of_row(images, band, y - window.top) + column * lines * images.itemsize
    for line in range(lines):
        prefetch(images, at + line * CACHE_LINE)


@inline
def _update_max(running: RunningMax, values: Vector, offset: int) -> RunningMax:
    """Update the running maximum with one tap. The first of equal values wins, or the last NaN."""
    wins = (values > running[0]) | (values != values)
    return where(wins, values, running[0]), where(wins, offset, running[1])


@inline
def _first_pixel(images: Array, window: Window, row: int, column: int) -> int:
    """The index of a window's first tap that is on the image, or NO_PIXEL if there is none."""
    top, ky, row_stop = row_taps(window, row, images)
    left, kx, end = column_taps(window, column, images)
    y, x = top + ky * window.row_dilation, left + kx * window.column_dilation
    return int(y * images.shape[3] + x) if ky < row_stop and kx < end else NO_PIXEL


@kernel
def _argmax_bands(
    images: Input,
    window: Window,
    banding: Banding,
    tap_offsets: DenseInput,
    index_offsets: DenseInput,
    slab: DenseOutput,
    maxima: Output,
    indices: Output,
    start: int,
    stop: int,
) -> None:
    """Fill bands [start, stop), a vector of columns by `ROWS` rows at a time."""
    columns, steps = banding.columns, lane_numbers(_LANES) * window.column_stride - window.left
    initial = splat(zero_of(slab), _LANES) - np.inf, splat(zero_of(index_offsets), _LANES) + _NO_TAP
    for number in range(start, stop):
        band = image, channel, first_row, row_stop = band_at(banding, number, images)
        fill_slab(images, window, banding, band, slab)
        for row in range(first_row, row_stop, ROWS):
            line = (row - first_row) * window.row_stride * slab.strides[0]
            for next_column in range(0, columns, _LANES):
                if next_column % MAX_BAND_LANES == 0:
                    _prefetch_next(images, window, band, row, next_column)
                column = minimum(next_column, columns - _LANES)
                a = b = c = d = initial
                for tap in range(len(tap_offsets)):
                    at = line + column * slab.itemsize + load_scalar(tap_offsets, (tap,))
                    values = _load_rows(slab, window, at, _LANES)
                    offset = load_scalar(index_offsets, (tap,))
                    a, b = _update_max(a, values[0], offset), _update_max(b, values[1], offset)
                    c, d = _update_max(c, values[2], offset), _update_max(d, values[3], offset)
                for out_row in range(row, minimum(row + ROWS, row_stop)):
                    best, relative = (a, b, c, d)[out_row - row]
                    corner = (out_row * window.row_stride - window.top) * images.shape[3]
                    corner += column * window.column_stride
                    absolute = cast(relative, steps) + steps + corner
                    store(indices, (image, channel, out_row, column), absolute)
                    if maxima.size:
                        store(maxima, (image, channel, out_row, column), best)
                    # Where no tap exceeded minus infinity, the window's first pixel is the maximum.
                    for lane in range(_LANES if mask_bits(relative == _NO_TAP) else 0):
                        if mask_bits(relative == _NO_TAP) >> lane & 1:
                            first = _first_pixel(images, window, out_row, column + lane)
                            store(indices, (image, channel, out_row, column + lane), first)

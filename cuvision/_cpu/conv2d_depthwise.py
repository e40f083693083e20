"""Direct convolution where each channel has one filter of its own."""

import numpy as np

from cuvision._core.allocation import aligned_empty
from cuvision._core.blocks import Block
from cuvision._core.convolutions import Convolution
from cuvision._core.dtypes import Array, compute_dtype
from cuvision._core.windows import Window
from cuvision._cpu.bands import (
    ROWS,
    Banding,
    Rows,
    Sliding,
    band_at,
    fill_slab,
    load_rows,
    plan_sliding,
    prefetch_next,
)
from cuvision._cpu.channels import lanes_for_run, load_run, store_run
from cuvision._cpu.jit import DenseInput, DenseOutput, Input, Output, Static, inline, kernel
from cuvision._cpu.memory import load, peek, store
from cuvision._cpu.simd import copies, fma_each, minimum, splat
from cuvision._cpu.threads import spread
from cuvision._cpu.windows import for_each_block, pixels_from, row_taps, vector_at

_PIXELS, _MOST_LANES = 4, 16  # their sums leave half of AVX2's registers free
_UNROLLED_SIDES = 3, 5, 7  # of square filters, whose loops would cost more than their taps


def convolve_depthwise(convolution: Convolution, bias: Array | None, out: Array) -> None:
    images, weight, window, _ = convolution
    real = compute_dtype(out.dtype)
    weight = weight.astype(real, copy=False)
    bias = np.zeros(len(weight), real) if bias is None else bias
    if sliding := plan_sliding(images, window, out, 0):
        _convolve_planes(images, sliding, weight.ravel(), bias, out)
        return
    filters = aligned_empty((window.taps + 1, len(weight)), real)
    filters[:-1], filters[-1] = weight.reshape(len(weight), -1).T, bias

    def work(source: Array, read: Block, room: Array, block: Block) -> None:
        own, lanes = filters[:, block.channels], min(lanes_for_run(room.shape[1]), _MOST_LANES)
        _filter_pixels(
            source, window.between(read, block), own, room, lanes, _unrolled_side(window)
        )

    for_each_block(work, images, window.read_by, out, 0.06 * out.size * window.taps)


def _unrolled_side(window: Window) -> int:
    """0 for any other shape, which kernels read from the window."""
    return window.rows if window.rows == window.columns and window.rows in _UNROLLED_SIDES else 0


def _convolve_planes(
    images: Array, sliding: Sliding, weight: Array, bias: Array, out: Array
) -> None:
    window, banding, _, places, _ = sliding

    def work(start: int, stop: int) -> None:
        arrays, side = (places, weight, bias, sliding.new_slab(), out), _unrolled_side(window)
        _filter_planes(images, window, banding, *arrays, sliding.lanes, side, start, stop)

    spread(work, 0, sliding.bands_in(images), 0.15 * images.size + 0.04 * out.size * window.taps)


@kernel
def _filter_planes(
    images: Input,
    window: Window,
    banding: Banding,
    places: DenseInput,
    weight: DenseInput,
    bias: DenseInput,
    slab: DenseOutput,
    out: Output,
    lanes: Static,
    side: Static,
    start: int,
    stop: int,
) -> None:
    """Bands [start, stop)."""
    tall, wide = (side, side) if side else (window.rows, window.columns)
    tap_step = window.row_dilation * slab.strides[0]
    # Then a row's next tap is the one that the row below it has just had.
    is_rolling = window.row_stride == window.row_dilation
    for number in range(start, stop):
        band = image, channel, first_row, row_stop = band_at(banding, number, images)
        fill_slab(images, window, banding, band, slab)
        initial = splat(peek(bias, (channel,)), lanes)
        for row in range(first_row, row_stop, ROWS):
            line = (row - first_row) * window.row_stride * slab.strides[0]
            # A last vector that would overhang is moved back over the one before it.
            for next_column in range(0, banding.columns, lanes):
                prefetch_next(images, window, band, row, next_column)
                column = minimum(next_column, banding.columns - lanes)
                totals = copies(initial, ROWS)
                for across in range(wide):
                    at = line + column * slab.itemsize + peek(places, (across,))
                    values = load_rows(slab, window, at, lanes)
                    for down in range(tall):
                        if down and is_rolling:
                            lowest = load(slab, at + (down + ROWS - 1) * tap_step, lanes)
                            values = values[1], values[2], values[3], lowest
                        elif down:
                            values = load_rows(slab, window, at + down * tap_step, lanes)
                        factor = peek(weight, ((channel * tall + down) * wide + across,))
                        totals = fma_each(values, splat(factor, lanes), totals)
                for lower, total in enumerate(totals):
                    if row + lower < row_stop:
                        store(out, (image, channel, row + lower, column), total)


@kernel
def _filter_pixels(
    images: Input, window: Window, filters: Input, out: Output, lanes: Static, side: Static
) -> None:
    """`filters` are [tap, channel], and end with the bias."""
    (count, channels, rows, columns), steps = out.shape, images.strides
    row_step, tap_step = window.row_dilation * steps[2], window.column_dilation * steps[3]
    for line in range(count * rows):
        image, row = divmod(line, rows)
        top, first_row, row_stop = row_taps(window, row, images)
        column = 0
        while column < columns:
            column, pixels, step, (left, first, end) = pixels_from(
                window, column, columns, images, _PIXELS
            )
            read = image * steps[0] + top * steps[2] + left * steps[3]
            write = image * out.strides[0] + row * out.strides[2] + column * out.strides[3]
            column += pixels
            are_whole = pixels == _PIXELS and end - first == side == row_stop - first_row
            if side and are_whole and step == tap_step:
                _filter_inside(images, (read, row_step, step), filters, out, write, lanes, side)
                continue
            for next_channel in range(0, channels, lanes):
                channel, remaining = vector_at(next_channel, channels, lanes)
                bias = load_run(filters, (len(filters) - 1, channel), remaining, lanes)
                totals, shift = copies(bias, _PIXELS), channel * out.itemsize
                for down in range(first_row, row_stop):
                    for across in range(first, end):
                        at = read + shift + down * row_step + across * tap_step
                        values = _load_pixels(images, at, step, remaining, lanes)
                        tap = down * window.columns + across, channel
                        totals = fma_each(values, load_run(filters, tap, remaining, lanes), totals)
                for pixel, total in enumerate(totals):
                    if pixel < pixels:
                        at = write + shift + pixel * out.strides[3]
                        store_run(out, at, remaining, total, lanes)


@inline
def _filter_inside(
    images: Array, source: tuple[int, int, int], filters: Array, out: Array, write: int,
    lanes: int, side: int,
) -> None:  # fmt: skip
    """Four whole windows, where a pixel's next tap is the one that the next pixel has just had."""
    read, row_step, step = source
    for next_channel in range(0, out.shape[1], lanes):
        channel, remaining = vector_at(next_channel, out.shape[1], lanes)
        at = shift = channel * out.itemsize
        bias = load_run(filters, shift + side * side * filters.strides[0], remaining, lanes)
        totals = copies(bias, _PIXELS)
        for down in range(side):
            line = read + shift + down * row_step
            values = _load_pixels(images, line, step, remaining, lanes)
            for across in range(side):
                if across:
                    last = load_run(images, line + (across + _PIXELS - 1) * step, remaining, lanes)
                    values = values[1], values[2], values[3], last
                totals = fma_each(values, load_run(filters, at, remaining, lanes), totals)
                at += filters.strides[0]
        for pixel, total in enumerate(totals):
            store_run(out, write + shift + pixel * out.strides[3], remaining, total, lanes)


@inline
def _load_pixels(images: Array, at: int, step: int, remaining: int, lanes: int) -> Rows:
    return (
        load_run(images, at, remaining, lanes),
        load_run(images, at + step, remaining, lanes),
        load_run(images, at + 2 * step, remaining, lanes),
        load_run(images, at + 3 * step, remaining, lanes),
    )

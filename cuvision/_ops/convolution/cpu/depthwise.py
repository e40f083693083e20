"""Depthwise convolution: the direct algorithm where each channel has one filter."""

from typing import NamedTuple

import numpy as np

from cuvision._core.allocation import aligned_empty
from cuvision._core.dtypes import Array, compute_dtype_for
from cuvision._core.image_blocks import Block
from cuvision._core.windows import Window
from cuvision._cpu.channel_vectors import lanes_for_partial, load_partial, store_partial
from cuvision._cpu.jit import DenseInput, DenseOutput, Input, Output, Static, inline, kernel
from cuvision._cpu.row_bands import (
    ROWS,
    Banding,
    Rows,
    SlabLayout,
    band_at,
    fill_slab,
    load_rows,
    plan_slab,
    prefetch_next,
)
from cuvision._cpu.simd.memory import load, load_scalar, store
from cuvision._cpu.simd.vectors import copies, fma_each, minimum, splat
from cuvision._cpu.threads import parallel_for
from cuvision._cpu.windows import channel_vector_at, for_each_block, pixel_group_at, row_taps
from cuvision._ops.convolution.params import Convolution

_PIXELS, _MAX_LANES = 4, 16  # sums of 4 pixels by 16 lanes leave half of AVX2's registers free
# Square filters of these sizes are unrolled, since the loop overhead would outweigh the taps.
_UNROLLED_SIDES = 3, 5, 7


class _PlaneFilters(NamedTuple):
    weight: DenseInput  # [C, kh, kw], flattened
    bias: DenseInput
    tap_offsets: DenseInput  # each tap's byte offset in the slab, for the first window


def convolve_depthwise(convolution: Convolution, bias: Array | None, out: Array) -> None:
    images, weight, window, _ = convolution
    compute_dtype = compute_dtype_for(out.dtype)
    weight = weight.astype(compute_dtype, copy=False)
    bias = np.zeros(len(weight), compute_dtype) if bias is None else bias
    if slab_layout := plan_slab(images, window, out, 0):
        _convolve_planes(images, slab_layout, weight.ravel(), bias, out)
        return
    filters = aligned_empty((window.taps + 1, len(weight)), compute_dtype)
    filters[:-1], filters[-1] = weight.reshape(len(weight), -1).T, bias

    def work(source: Array, read: Block, target: Array, block: Block) -> None:
        lanes, side = min(lanes_for_partial(target.shape[1]), _MAX_LANES), _unrolled_side(window)
        block_window = window.relative_to(read, block)
        _filter_pixels(source, block_window, filters[:, block.channels], target, lanes, side)

    for_each_block(work, images, window.input_block, out, 0.06 * out.size * window.taps)


def _unrolled_side(window: Window) -> int:
    """The filter's side if it is compiled in, or 0 if kernels read its size from the window."""
    return window.rows if window.rows == window.columns and window.rows in _UNROLLED_SIDES else 0


def _convolve_planes(
    images: Array, slab_layout: SlabLayout, weight: Array, bias: Array, out: Array
) -> None:
    window, banding, _, tap_offsets, _ = slab_layout
    filters = _PlaneFilters(weight, bias, tap_offsets)
    lanes, side = slab_layout.lanes, _unrolled_side(window)

    def work(start: int, stop: int) -> None:
        slab = slab_layout.new_slab()
        _filter_planes(images, window, banding, filters, slab, out, lanes, side, start, stop)

    parallel_for(
        work, 0, slab_layout.bands_in(images), 0.15 * images.size + 0.04 * out.size * window.taps
    )


@kernel
def _filter_planes(
    images: Input,
    window: Window,
    banding: Banding,
    filters: _PlaneFilters,
    slab: DenseOutput,
    out: Output,
    lanes: Static,
    side: Static,
    start: int,
    stop: int,
) -> None:
    """Filter bands [start, stop), a vector of columns by `ROWS` rows at a time."""
    weight, bias, tap_offsets = filters
    tap_rows, tap_columns = (side, side) if side else (window.rows, window.columns)
    tap_step = window.row_dilation * slab.strides[0]
    # When the stride equals the dilation, tap ky + 1 of a row is tap ky of the row below, so each
    # further tap loads only one new vector.
    is_rolling = window.row_stride == window.row_dilation
    for number in range(start, stop):
        band = image, channel, first_row, row_stop = band_at(banding, number, images)
        fill_slab(images, window, banding, band, slab)
        initial = splat(load_scalar(bias, (channel,)), lanes)
        for row in range(first_row, row_stop, ROWS):
            line = (row - first_row) * window.row_stride * slab.strides[0]
            # A last vector that would overhang is shifted back to overlap the previous vector.
            for next_column in range(0, banding.columns, lanes):
                prefetch_next(images, window, band, row, next_column)
                column = minimum(next_column, banding.columns - lanes)
                totals = copies(initial, ROWS)
                for kx in range(tap_columns):
                    at = line + column * slab.itemsize + load_scalar(tap_offsets, (kx,))
                    values = load_rows(slab, window, at, lanes)
                    for ky in range(tap_rows):
                        if ky and is_rolling:
                            lowest = load(slab, at + (ky + ROWS - 1) * tap_step, lanes)
                            values = values[1], values[2], values[3], lowest
                        elif ky:
                            values = load_rows(slab, window, at + ky * tap_step, lanes)
                        tap = (channel * tap_rows + ky) * tap_columns + kx
                        factor = load_scalar(weight, (tap,))
                        totals = fma_each(values, splat(factor, lanes), totals)
                for row_offset, total in enumerate(totals):
                    if row + row_offset < row_stop:
                        store(out, (image, channel, row + row_offset, column), total)


@kernel
def _filter_pixels(
    images: Input, window: Window, filters: Input, out: Output, lanes: Static, side: Static
) -> None:
    """Filter channels-last images, a vector of channels by `_PIXELS` pixels at a time.

    `filters` is [taps + 1, C], and its last row is the bias.
    """
    (count, channels, rows, columns), steps = out.shape, images.strides
    row_step, tap_step = window.row_dilation * steps[2], window.column_dilation * steps[3]
    for line in range(count * rows):
        image, row = divmod(line, rows)
        top, first_row, row_stop = row_taps(window, row, images)
        column = 0
        while column < columns:
            column, pixels, step, (left, first, end) = pixel_group_at(
                window, column, columns, images, _PIXELS
            )
            read = image * steps[0] + top * steps[2] + left * steps[3]
            write = image * out.strides[0] + row * out.strides[2] + column * out.strides[3]
            column += pixels
            are_inside = pixels == _PIXELS and end - first == side == row_stop - first_row
            if side and are_inside and step == tap_step:
                _filter_inside(images, (read, row_step, step), filters, out, write, lanes, side)
                continue
            for next_channel in range(0, channels, lanes):
                channel, remaining = channel_vector_at(next_channel, channels, lanes)
                bias = load_partial(filters, (len(filters) - 1, channel), remaining, lanes)
                totals, shift = copies(bias, _PIXELS), channel * out.itemsize
                for ky in range(first_row, row_stop):
                    for kx in range(first, end):
                        at = read + shift + ky * row_step + kx * tap_step
                        values = _load_pixels(images, at, step, remaining, lanes)
                        tap = ky * window.columns + kx, channel
                        totals = fma_each(
                            values, load_partial(filters, tap, remaining, lanes), totals
                        )
                for pixel, total in enumerate(totals):
                    if pixel < pixels:
                        at = write + shift + pixel * out.strides[3]
                        store_partial(out, at, remaining, total, lanes)


@inline
def _filter_inside(
    images: Array, source: tuple[int, int, int], filters: Array, out: Array, write: int,
    lanes: int, side: int,
) -> None:  # fmt: skip
    """The fast path for four adjacent windows that lie wholly inside the image.

    Tap kx + 1 of a pixel is tap kx of the next pixel, so each further tap in a row takes one load.
    `source` is the first tap's byte offset, and the steps between taps down and across.
    """
    read, row_step, step = source
    for next_channel in range(0, out.shape[1], lanes):
        channel, remaining = channel_vector_at(next_channel, out.shape[1], lanes)
        at = shift = channel * out.itemsize
        bias = load_partial(filters, shift + side * side * filters.strides[0], remaining, lanes)
        totals = copies(bias, _PIXELS)
        for ky in range(side):
            line = read + shift + ky * row_step
            values = _load_pixels(images, line, step, remaining, lanes)
            for kx in range(side):
                if kx:
                    last = load_partial(images, line + (kx + _PIXELS - 1) * step, remaining, lanes)
                    values = values[1], values[2], values[3], last
                totals = fma_each(values, load_partial(filters, at, remaining, lanes), totals)
                at += filters.strides[0]
        for pixel, total in enumerate(totals):
            store_partial(out, write + shift + pixel * out.strides[3], remaining, total, lanes)


@inline
def _load_pixels(images: Array, at: int, step: int, remaining: int, lanes: int) -> Rows:
    return (
        load_partial(images, at, remaining, lanes),
        load_partial(images, at + step, remaining, lanes),
        load_partial(images, at + 2 * step, remaining, lanes),
        load_partial(images, at + 3 * step, remaining, lanes),
    )

"""Max and average pooling: the choice of a kernel, and the kernels vectorised along channels."""

import numpy as np

from cuvision._core.dtypes import FLOAT64, INDEX, Array, compute_dtype_for
from cuvision._core.image_blocks import Block
from cuvision._core.staging import staged_output
from cuvision._core.windows import Window
from cuvision._cpu.channel_vectors import lanes_for_partial, load_partial, store_partial
from cuvision._cpu.jit import DenseInput, Input, Output, Static, kernel
from cuvision._cpu.row_bands import MAX_OF_ROWS, SUM_OF_ROWS
from cuvision._cpu.simd.memory import load_scalar, zero_of
from cuvision._cpu.simd.vectors import cast, maximum, splat, where
from cuvision._cpu.windows import channel_vector_at, column_taps, for_each_block, row_taps
from cuvision._ops.pooling.cpu.argmax_nchw import argmax_planes, plan_argmax
from cuvision._ops.pooling.cpu.pool_nchw import (
    average_planes,
    is_whole_plane,
    plan_pooling,
    pool_planes,
)
from cuvision._ops.pooling.params import NO_PIXEL, Divisor, Pooling

_INDEX_LANES = 8  # indices take twice the registers that values do
_NO_INDICES = np.empty((0, 0, 0, 0), INDEX)


def pool(images: Array, pooling: Pooling, out: Array, indices: Array | None = None) -> None:
    window, divisor = pooling
    if divisor:
        _means(images, window, divisor, out)
    elif indices is None:
        _maxima(images, window, out)
    else:
        _maxima_with_indices(images, window, out, indices)


def _means(images: Array, window: Window, divisor: Divisor, out: Array) -> None:
    if is_whole_plane(images, window, out):
        average_planes(images, divisor.fixed or window.taps, out)
        return
    rows, columns = divisors(window, divisor, images, out)

    def work(source: Array, read: Block, target: Array, block: Block) -> None:
        block_divisors = rows[block.rows], columns[block.columns]
        lanes = lanes_for_partial(target.shape[1])
        _average(source, window.relative_to(read, block), *block_divisors, target, lanes)

    if slab_layout := plan_pooling(images, window, SUM_OF_ROWS, out):
        pool_planes(images, slab_layout, [rows, columns], out)
    else:
        for_each_block(work, images, window.input_block, out, _cost(window, out))


def _maxima(images: Array, window: Window, out: Array) -> None:
    def work(source: Array, read: Block, target: Array, block: Block) -> None:
        block_window, lanes = window.relative_to(read, block), lanes_for_partial(target.shape[1])
        _maximise(source, block_window, target, _NO_INDICES, 0, 0, lanes, False)

    if slab_layout := plan_pooling(images, window, MAX_OF_ROWS, out):
        pool_planes(images, slab_layout, None, out)
    else:
        for_each_block(work, images, window.input_block, out, _cost(window, out))


def _maxima_with_indices(images: Array, window: Window, out: Array, indices: Array) -> None:
    def work(source: Array, read: Block, target: Array, block: Block) -> None:
        # Staging copies only floats, so the int64 indices are viewed as float64.
        with staged_output(indices[block].view(FLOAT64), FLOAT64) as staged_indices:
            block_window = window.relative_to(read, block)
            find_maxima(
                source, block_window, read, images.shape[3], target, staged_indices.view(INDEX)
            )

    if argmax := plan_argmax(images, window, indices):
        argmax_planes(images, argmax, out, indices)
    else:
        for_each_block(work, images, window.input_block, out, _cost(window, out))


def _cost(window: Window, out: Array) -> float:
    return float(0.06 * out.size * window.taps)


def find_maxima(
    source: Array, window: Window, read: Block, width: int, out: Array, indices: Array
) -> None:
    """Fill `out` and `indices` from `source`, which is the block `read` of the images.

    The indices refer to the whole images, whose rows have `width` pixels.
    """
    origin = read.rows.start * width + read.columns.start
    _maximise(source, window, out, indices, origin, width, _INDEX_LANES, True)


def divisors(window: Window, divisor: Divisor, images: Array, out: Array) -> list[Array]:
    """[row divisors, column divisors]. Result (y, x) is divided by ``rows[y] * columns[x]``."""
    compute_dtype = compute_dtype_for(images.dtype)
    if divisor.fixed:
        return [
            np.full(out.shape[2], divisor.fixed, compute_dtype),
            np.ones(out.shape[3], compute_dtype),
        ]
    counts = []
    for axis in range(2):
        taps, stride, _, before = window[axis::2]
        starts, margin = np.arange(out.shape[2 + axis]) * stride - before, divisor[axis]
        stops = np.minimum(starts + taps, images.shape[2 + axis] + margin)
        counts.append((stops - np.maximum(starts, -margin)).astype(compute_dtype))
    return counts


@kernel
def _maximise(
    images: Input,
    window: Window,
    out: Output,
    indices: Output,
    origin: int,
    width: int,
    lanes: Static,
    has_indices: Static,
) -> None:
    """Max-pool channels-last images. Their pixel (y, x) has index ``origin + y * width + x``."""
    count, channels, rows, columns = out.shape
    for line in range(count * rows):
        image, row = divmod(line, rows)
        top, first_row, row_stop = row_taps(window, row, images)
        for column in range(columns):
            left, first, end = column_taps(window, column, images)
            for next_channel in range(0, channels, lanes):
                channel, remaining = channel_vector_at(next_channel, channels, lanes)
                best = splat(cast(-np.inf, zero_of(out)), lanes)
                index = splat(zero_of(indices) + NO_PIXEL, lanes)
                for ky in range(first_row, row_stop):
                    y = top + ky * window.row_dilation
                    for kx in range(first, end):
                        x = left + kx * window.column_dilation
                        value = load_partial(images, (image, channel, y, x), remaining, lanes)
                        if has_indices:
                            wins = (value > best) | (value != value) | (index < 0)
                            index = where(wins, origin + y * width + x, index)
                        best = where(value != value, value, maximum(value, best))
                store_partial(out, (image, channel, row, column), remaining, best, lanes)
                if has_indices:
                    store_partial(indices, (image, channel, row, column), remaining, index, lanes)


@kernel
def _average(
    images: Input,
    window: Window,
    row_divisors: DenseInput,
    column_divisors: DenseInput,
    out: Output,
    lanes: Static,
) -> None:
    count, channels, rows, columns = out.shape
    zero = splat(zero_of(out), lanes)
    for line in range(count * rows):
        image, row = divmod(line, rows)
        top, first_row, row_stop = row_taps(window, row, images)
        for column in range(columns):
            left, first, end = column_taps(window, column, images)
            divisor = load_scalar(row_divisors, (row,)) * load_scalar(column_divisors, (column,))
            for next_channel in range(0, channels, lanes):
                channel, remaining = channel_vector_at(next_channel, channels, lanes)
                total = zero
                for y in range(top + first_row, top + row_stop):
                    row_sum = zero  # summing each row first limits a large window's rounding error
                    for x in range(left + first, left + end):
                        row_sum += load_partial(images, (image, channel, y, x), remaining, lanes)
                    total += row_sum
                store_partial(out, (image, channel, row, column), remaining, total / divisor, lanes)

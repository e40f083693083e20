"""Max and average pooling: the choice of a kernel, and the kernels vectorised along channels."""

from typing import NamedTuple

import numpy as np

from cuvision._core.dtypes import FLOAT64, INDEX, Array, DType, compute_dtype_for
from cuvision._core.image_blocks import Block
from cuvision._core.staging import new_channels_last, staged_output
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
_EMPTY = np.empty((0, 0, 0, 0), INDEX)
_NONE, _OF_PIXELS, _GIVEN = range(3)


class _Indices(NamedTuple):
    """Where the indices of the maxima go, and what a pixel's index is."""

    out: Output
    given: Input  # for `_GIVEN`: each pixel's index, from an earlier pass
    origin: int  # for `_OF_PIXELS`: pixel (y, x) has the index ``origin + y * width + x``
    width: int
    kind: Static


_NO_INDICES = _Indices(_EMPTY, _EMPTY, 0, 0, _NONE)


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
    average(images, window, divisors_of(window, divisor, images, out), out)


def average(images: Array, window: Window, divisors: list[Array], out: Array) -> None:
    """Sum each window, and divide by its row's and its column's `divisors`."""

    def work(source: Array, read: Block, target: Array, block: Block) -> None:
        own, lanes = window.relative_to(read, block), lanes_for_partial(target.shape[1])
        if _is_wide(own):
            across, own = _split(own)
            sums = _between(source, target)
            ones = [np.ones(length, sums.dtype) for length in sums.shape[2:]]
            _average(source, across, ones[0], ones[1], sums, lanes)
            source = sums
        _average(source, own, divisors[0][block.rows], divisors[1][block.columns], target, lanes)

    if slab_layout := plan_pooling(images, window, SUM_OF_ROWS, out):
        pool_planes(images, slab_layout, divisors, out)
    else:
        for_each_block(work, images, window.input_block, out, _cost(window, out))


def _maxima(images: Array, window: Window, out: Array) -> None:
    def work(source: Array, read: Block, target: Array, block: Block) -> None:
        own, lanes = window.relative_to(read, block), lanes_for_partial(target.shape[1])
        if _is_wide(own):
            across, own = _split(own)
            maxima = _between(source, target)
            _maximise(source, across, maxima, _NO_INDICES, lanes)
            source = maxima
        _maximise(source, own, target, _NO_INDICES, lanes)

    if slab_layout := plan_pooling(images, window, MAX_OF_ROWS, out):
        pool_planes(images, slab_layout, None, out)
    else:
        for_each_block(work, images, window.input_block, out, _cost(window, out))


def _is_wide(window: Window) -> bool:
    """Whether it saves half the work to pool each row first, and then the columns of that."""
    return window.taps > 2 * (window.columns * window.row_stride + window.rows)


def _split(window: Window) -> tuple[Window, Window]:
    """The window of a pass across the rows, and that of a pass down the columns."""
    across = window._replace(rows=1, row_stride=1, top=0)
    return across, window._replace(columns=1, column_stride=1, left=0)


def _between(source: Array, target: Array, dtype: DType | None = None) -> Array:
    """A buffer for the results of the pass across."""
    return new_channels_last(target, (*source.shape[:3], target.shape[3]), dtype or target.dtype)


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
    wanted = _Indices(indices, _EMPTY, origin, width, _OF_PIXELS)
    if _is_wide(window):
        across, window = _split(window)
        maxima, row_indices = _between(source, out), _between(source, out, INDEX)
        _maximise(source, across, maxima, wanted._replace(out=row_indices), _INDEX_LANES)
        source, wanted = maxima, wanted._replace(given=row_indices, kind=_GIVEN)
    _maximise(source, window, out, wanted, _INDEX_LANES)


def divisors_of(window: Window, divisor: Divisor, images: Array, out: Array) -> list[Array]:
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
def _maximise(images: Input, window: Window, out: Output, wanted: _Indices, lanes: Static) -> None:
    """Max-pool channels-last images. The first of equal values wins, or the last NaN."""
    indices, given, origin, width, kind = wanted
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
                        wins = (value > best) | (value != value) | (index < 0)
                        if kind == _GIVEN:
                            own = load_partial(given, (image, channel, y, x), remaining, lanes)
                            index = where(wins, own, index)
                        elif kind == _OF_PIXELS:
                            index = where(wins, origin + y * width + x, index)
                        best = where(value != value, value, maximum(value, best))
                store_partial(out, (image, channel, row, column), remaining, best, lanes)
                if kind != _NONE:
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

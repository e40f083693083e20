"""Max and average pooling: the choice of a kernel, and those with a vector along the channels."""

import numpy as np

from cuvision._core.blocks import Block
from cuvision._core.dtypes import FLOAT64, INDEX, Array, compute_dtype
from cuvision._core.pooling import MAX, MEAN, NO_PIXEL, Divisor, Pooling
from cuvision._core.staging import filling
from cuvision._core.windows import Window
from cuvision._cpu.channels import lanes_for_run, load_run, store_run
from cuvision._cpu.jit import DenseInput, Input, Output, Static, kernel
from cuvision._cpu.memory import peek, zero_of
from cuvision._cpu.plane_maxima import find_in_planes, plan_finding
from cuvision._cpu.pool_planes import average_planes, is_whole_plane, plan_pooling, pool_planes
from cuvision._cpu.simd import cast, maximum, splat, where
from cuvision._cpu.windows import column_taps, for_each_block, row_taps, vector_at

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

    def work(source: Array, read: Block, room: Array, block: Block) -> None:
        own = rows[block.rows], columns[block.columns]
        _average(source, window.between(read, block), *own, room, lanes_for_run(room.shape[1]))

    if sliding := plan_pooling(images, window, MEAN, out):
        pool_planes(images, sliding, [rows, columns], out)
    else:
        for_each_block(work, images, window.read_by, out, _cost(window, out))


def _maxima(images: Array, window: Window, out: Array) -> None:
    def work(source: Array, read: Block, room: Array, block: Block) -> None:
        moved, lanes = window.between(read, block), lanes_for_run(room.shape[1])
        _maximise(source, moved, room, _NO_INDICES, 0, 0, lanes, False)

    if sliding := plan_pooling(images, window, MAX, out):
        pool_planes(images, sliding, None, out)
    else:
        for_each_block(work, images, window.read_by, out, _cost(window, out))


def _maxima_with_indices(images: Array, window: Window, out: Array, indices: Array) -> None:
    def work(source: Array, read: Block, room: Array, block: Block) -> None:
        # Indices are copied as the floats that have their bits.
        with filling(indices[block].view(FLOAT64), FLOAT64) as found:
            moved = window.between(read, block)
            find_maxima(source, moved, read, images.shape[3], room, found.view(INDEX))

    if finding := plan_finding(images, window, indices):
        find_in_planes(images, finding, out, indices)
    else:
        for_each_block(work, images, window.read_by, out, _cost(window, out))


def _cost(window: Window, out: Array) -> float:
    return float(0.06 * out.size * window.taps)


def find_maxima(
    source: Array, window: Window, read: Block, width: int, out: Array, indices: Array
) -> None:
    """And their indices into images of that `width`, of which `source` is the block `read`."""
    origin = read.rows.start * width + read.columns.start
    _maximise(source, window, out, indices, origin, width, _INDEX_LANES, True)


def divisors(window: Window, divisor: Divisor, images: Array, out: Array) -> list[Array]:
    """For each row of the result and for each column. A mean divides by the product of two."""
    real = compute_dtype(images.dtype)
    if divisor.fixed:
        return [np.full(out.shape[2], divisor.fixed, real), np.ones(out.shape[3], real)]
    counts = []
    for axis in range(2):
        taps, stride, _, before = window[axis::2]
        starts, margin = np.arange(out.shape[2 + axis]) * stride - before, divisor[axis]
        stops = np.minimum(starts + taps, images.shape[2 + axis] + margin)
        counts.append((stops - np.maximum(starts, -margin)).astype(real))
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
    """`origin` is the index of the first of these pixels, and `width` the step to the next row."""
    count, channels, rows, columns = out.shape
    for line in range(count * rows):
        image, row = divmod(line, rows)
        top, first_row, row_stop = row_taps(window, row, images)
        for column in range(columns):
            left, first, end = column_taps(window, column, images)
            for next_channel in range(0, channels, lanes):
                channel, remaining = vector_at(next_channel, channels, lanes)
                best = splat(cast(-np.inf, zero_of(out)), lanes)
                index = splat(zero_of(indices) + NO_PIXEL, lanes)
                for down in range(first_row, row_stop):
                    y = top + down * window.row_dilation
                    for across in range(first, end):
                        x = left + across * window.column_dilation
                        value = load_run(images, (image, channel, y, x), remaining, lanes)
                        if has_indices:
                            wins = (value > best) | (value != value) | (index < 0)
                            index = where(wins, origin + y * width + x, index)
                        best = where(value != value, value, maximum(value, best))
                store_run(out, (image, channel, row, column), remaining, best, lanes)
                if has_indices:
                    store_run(indices, (image, channel, row, column), remaining, index, lanes)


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
            divisor = peek(row_divisors, (row,)) * peek(column_divisors, (column,))
            for next_channel in range(0, channels, lanes):
                channel, remaining = vector_at(next_channel, channels, lanes)
                total = zero
                for y in range(top + first_row, top + row_stop):
                    part = zero  # a large window's sum would outgrow its terms
                    for x in range(left + first, left + end):
                        part += load_run(images, (image, channel, y, x), remaining, lanes)
                    total += part
                store_run(out, (image, channel, row, column), remaining, total / divisor, lanes)

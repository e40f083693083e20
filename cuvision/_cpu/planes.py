"""Pooling and depthwise filters on planes, with a vector along the result's columns.

The rows that windows are reading wait in a ring of padded lines. A line is dealt into as many
phases as the stride, so that each tap of adjacent windows is one load.
"""

from typing import NamedTuple

import numpy as np

from cuvision._core.dtypes import Array, compute_dtype
from cuvision._core.pooling import MAX, MEAN
from cuvision._core.windows import Window
from cuvision._cpu.channels import lanes_for_run
from cuvision._cpu.jit import DenseInput, DenseOutput, Input, Output, Static, inline, kernel
from cuvision._cpu.memory import load, peek, store, zero_of
from cuvision._cpu.simd import fma, maximum, minimum, splat, unzip, where
from cuvision._cpu.threads import spread
from cuvision._cpu.windows import has_runs, row_taps

FILTER = -1  # a method, beside the poolings'
_LEAST_LANES, _PAIRED_LANES = 8, 16


class Terms(NamedTuple):
    """A mean's divisors by row and by column, or a filter's weights by channel and its bias."""

    first: Array
    second: Array


def suits_planes(images: Array, window: Window, out: Array) -> bool:
    """Whether the rows fill a vector, and padding and strides leave the lines mostly in use."""
    width, columns = images.shape[3], out.shape[3]
    return bool(
        columns >= _LEAST_LANES
        and out.strides[3] == out.itemsize
        and (images.shape[1] == 1 or not has_runs(images))
        and window.column_stride * _phase_length(window, columns) <= 4 * width + 64
    )


def _phase_length(window: Window, columns: int) -> int:
    return columns + (window.spans[1] - 1) // window.column_stride


def slide_over_planes(images: Array, window: Window, method: int, terms: Terms, out: Array) -> None:
    real, stride = compute_dtype(out.dtype), window.column_stride
    length = _phase_length(window, out.shape[3])
    shifts, phases = np.divmod(np.arange(window.columns) * window.column_dilation, stride)
    places = (phases * length + shifts) * real.itemsize
    lines = 1 << (min(window.spans[0], images.shape[2]) - 1).bit_length()
    lanes = lanes_for_run(out.shape[3])

    def work(start: int, stop: int) -> None:
        # With room around it, or two threads' rings would share a cache line.
        room = np.full((lines + 2, stride, length), -np.inf if method == MAX else 0, real)
        ring = room[1:-1]
        _slide(images, window, places, *terms, ring, out, method, lanes, start, stop)

    cost = 0.15 * images.size + 0.04 * out.size * window.taps
    spread(work, 0, out.size // out.shape[3], cost)


@kernel
def _slide(
    images: Input,
    window: Window,
    places: DenseInput,
    first_terms: DenseInput,
    second_terms: DenseInput,
    ring: DenseOutput,
    out: Output,
    method: Static,
    lanes: Static,
    start: int,
    stop: int,
) -> None:
    """Rows [start, stop) of the result, counted through its planes."""
    _, channels, rows, columns = out.shape
    zero, slots = splat(zero_of(ring), lanes), len(ring) - 1
    plane, row = divmod(start, rows)
    image, channel = divmod(plane, channels)
    unread = 0
    for _ in range(start, stop):
        top, first_row, row_stop = row_taps(window, row, images)
        end = minimum(top + (window.rows - 1) * window.row_dilation + 1, images.shape[2])
        for y in range(maximum(unread, top), end):
            _deal(images, (image, channel, y, 0), window.left, ring, y & slots)
        unread = maximum(unread, end)
        # A last vector that would overhang is moved back over the one before it.
        for next_column in range(0, columns, lanes):
            column, total = minimum(next_column, columns - lanes), zero
            if method == MAX:
                total = zero - np.inf
            elif method == FILTER:
                total = zero + peek(second_terms, (channel,))
            for down in range(first_row, row_stop):
                slot = (top + down * window.row_dilation) & slots
                at, part = slot * ring.strides[0] + column * ring.itemsize, zero
                weights = (channel * window.rows + down) * window.columns
                for across in range(window.columns):
                    values = load(ring, at + peek(places, (across,)), lanes)
                    if method == MAX:
                        total = where(values != values, values, maximum(values, total))
                    elif method == MEAN:
                        part += values
                    else:
                        part = fma(values, peek(first_terms, (weights + across,)), part)
                if method != MAX:  # a sum for each row, so that rows need not wait for each other
                    total += part
            if method == MEAN:
                total = total / (load(second_terms, (column,), lanes) * peek(first_terms, (row,)))
            store(out, (image, channel, row, column), total)
        row += 1
        if row == rows:
            row, unread = 0, 0
            image, channel = (image, channel + 1) if channel + 1 < channels else (image + 1, 0)


@inline
def _deal(images: Array, row: tuple[int, int, int, int], left: int, ring: Array, slot: int) -> None:
    """Put each of a row's pixels in its phase of a line, and leave the padding as it is."""
    _, stride, length = ring.shape
    steps = images.strides
    read = row[0] * steps[0] + row[1] * steps[1] + row[2] * steps[2]
    first, end = maximum(-left, 0), minimum(images.shape[3], stride * length - left)
    is_dense = steps[3] == images.itemsize and end - first >= stride * _LEAST_LANES
    if is_dense and stride == 1:
        for next_x in range(first, end, _LEAST_LANES):
            x = minimum(next_x, end - _LEAST_LANES)
            store(ring, (slot, 0, x + left), load(images, read + x * images.itemsize, _LEAST_LANES))
    elif is_dense and stride == 2:
        for next_x in range(first, end, _PAIRED_LANES):
            x = minimum(next_x, end - _PAIRED_LANES)
            hands = unzip(load(images, read + x * images.itemsize, _PAIRED_LANES), 2)
            for hand in range(2):
                store(ring, (slot, (x + left + hand) & 1, (x + left + hand) >> 1), hands[hand])
    else:
        place, phase = divmod(first + left, stride)
        for x in range(first, end):
            store(ring, (slot, phase, place), peek(images, read + x * steps[3]))
            place, phase = (place, phase + 1) if phase + 1 < stride else (place + 1, 0)

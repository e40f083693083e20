"""Depthwise convolution of channels-last images: a tile of pixels by a vector of channels."""

from typing import NamedTuple

import numpy as np

from cuvision._core.allocation import CACHE_LINE
from cuvision._core.dtypes import INDEX, Array
from cuvision._core.windows import Window
from cuvision._cpu.jit import DenseInput, DenseOutput, Input, Output, Static, inline, kernel
from cuvision._cpu.simd.memory import (
    correlate,
    load,
    load_each,
    load_scalar,
    local_array,
    prefetch,
    store,
)
from cuvision._cpu.simd.target import register_bytes
from cuvision._cpu.simd.vectors import all_lanes, copies, fma_each, lane_numbers, maximum, minimum
from cuvision._ops.convolution.cpu.rectangles import (
    CHUNK,
    READ,
    WRITE,
    Runs,
    fill_term_offsets,
    first_rectangle,
    list_pixels,
    next_rectangle,
    pixels_in,
    terms_inside,
)

_PIXELS = 8  # in a tile
_STRIP_BYTES = 4096  # the width of a strip of the result


class _Filters(NamedTuple):
    weight: DenseInput  # [taps, C]
    bias: DenseInput
    lanes: Static
    rolled: Static  # see `rolled_taps`


def rolled_taps(taps: int, stride: int, dilation: int) -> int:
    """How many of a filter's taps along an axis go to `correlate` at once, or else 1.

    It applies where a pixel's next tap is also the next pixel's tap, and the weights fit registers.
    """
    return taps if stride == dilation and taps in (3, 5, 7) else 1


def filter_pixels(images: Array, window: Window, weight: Array, bias: Array, out: Array) -> None:
    """Convolve staged images on the calling thread. `weight` is [C, taps], in the compute type."""
    lanes = min(register_bytes() // weight.itemsize, len(weight))
    rolled = rolled_taps(window.columns, window.column_stride, window.column_dilation)
    filters = _Filters(np.ascontiguousarray(weight.T), bias, lanes, rolled)
    _filter_pixels(images, window, filters, np.empty(window.taps, INDEX), out)


@kernel
def _filter_pixels(
    images: Input, window: Window, filters: _Filters, tap_offsets: DenseOutput, out: Output
) -> None:
    """Go down narrow strips, so that the rows above are in the L1 cache."""
    fill_term_offsets(images, window, 1, tap_offsets)
    offsets = local_array(0, (2, CHUNK))
    widest = maximum(_STRIP_BYTES // (out.shape[1] * out.itemsize) // _PIXELS, 1) * _PIXELS
    rectangle = first_rectangle(images, window, out, widest)
    while rectangle[0] < out.shape[2]:
        taps = terms_inside(images, window, rectangle, 1)
        for start in range(0, pixels_in(rectangle, out), CHUNK):
            listed = list_pixels(images, window, out, rectangle, start, offsets)
            for tile in range(0, listed, _PIXELS):
                _filter_tile(images, window, tap_offsets, taps, filters, offsets, tile, out)
        rectangle = next_rectangle(images, window, out, rectangle, widest)


@inline
def _filter_tile(
    images: Array, window: Window, tap_offsets: Array, taps: Runs, filters: _Filters,
    offsets: Array, tile: int, out: Array,
) -> None:  # fmt: skip
    """This is bound by memory, so it takes each pixel's channels in order."""
    (weight, bias, lanes, rolled), (first_tap, runs, run_step, run_length) = filters, taps
    channels, size = out.shape[1], images.itemsize
    step, tap_step = window.column_dilation * images.strides[3], weight.strides[0]
    row_of_weights = lane_numbers(rolled) * tap_step
    last_tap = load_scalar(tap_offsets, (len(tap_offsets) - 1,))
    spread = minimum(window.column_stride, 2)  # bytes of input to fetch for each byte of result
    reads, read = load(offsets, (READ, tile), _PIXELS), load_scalar(offsets, (READ, tile))
    write = load_scalar(offsets, (WRITE, tile))
    has_whole_rows = rolled > 1 and runs == 1 and run_length >= rolled
    is_rolling = has_whole_rows and all_lanes(reads == lane_numbers(_PIXELS) * step + read)
    for next_channel in range(0, channels, lanes):
        # Fetch the tile below in memory order, as fast as this one is used.
        share, done = _PIXELS * lanes * size, next_channel * _PIXELS * size
        _prefetch_bytes(out, write + out.strides[2] + done, share)
        for row in range(1, minimum(window.row_stride, 2) + 1):
            at = read + last_tap + row * images.strides[2] + done * spread
            _prefetch_bytes(images, at, share * spread)
        shift = minimum(next_channel, channels - lanes) * size  # the last vector may overlap
        totals = copies(load(bias, shift, lanes), _PIXELS)
        if is_rolling:
            for tap in range(first_tap, first_tap + run_length, rolled):
                weights = load_each(weight, tap * tap_step + shift, row_of_weights, lanes)
                at = read + shift + load_scalar(tap_offsets, (tap,))
                totals = correlate(images, at, step, weights, totals)
        for run in range(0 if is_rolling else runs):
            first = first_tap + run * run_step
            for tap in range(first, first + run_length):
                at = shift + load_scalar(tap_offsets, (tap,))
                factor = load(weight, tap * tap_step + shift, lanes)
                totals = fma_each(load_each(images, at, reads, lanes), factor, totals)
        for pixel, total in enumerate(totals):
            store(out, load_scalar(offsets, (WRITE, tile + pixel)) + shift, total)


@inline
def _prefetch_bytes(array: Array, start: int, size: int) -> None:
    for at in range(start, start + size, CACHE_LINE):
        prefetch(array, at)

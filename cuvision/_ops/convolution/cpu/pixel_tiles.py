"""The direct kernel for channels-last images: a tile of pixels by a vector of output channels.

It is a matrix product that reads each window where it lies, through a table of offsets.
"""

from typing import NamedTuple, TypeAlias

import numpy as np

from cuvision._core.allocation import CACHE_LINE
from cuvision._core.dtypes import INDEX, Array, DType
from cuvision._core.windows import Window
from cuvision._cpu.channel_vectors import store_partial
from cuvision._cpu.jit import (
    DenseInput,
    DenseOutput,
    Input,
    Output,
    Static,
    chooser,
    inline,
    kernel,
)
from cuvision._cpu.simd.memory import (
    correlate,
    load,
    load_each,
    load_scalar,
    local_array,
    prefetch,
    splat_each,
    store,
)
from cuvision._cpu.simd.vectors import all_lanes, copies, fma_each, lane_numbers, maximum, minimum
from cuvision._cpu.windows import Taps, column_taps, row_taps
from cuvision._ops.convolution.cpu.panels import panels_of, tile_shape

# Pixels that meet one panel of filters before the next panel is read. Tiles of 6 and 8 divide it.
CHUNK = 96
_READ, _WRITE = range(2)
_STRIP_BYTES = 4096  # the width of a strip of a depthwise result

# The terms of a window that are on the image: (first term, runs, terms between runs, run length).
_Runs: TypeAlias = tuple[int, int, int, int]


class Filters(NamedTuple):
    panels: DenseInput  # [groups, vectors of outputs, taps, inputs of a group, lanes]
    bias: DenseInput  # [groups, vectors of outputs, lanes]
    pixels: Static  # in a tile
    lanes: Static
    is_depthwise: Static  # then there is one panel, [1, 1, taps, 1, channels], and one bias
    rolled: Static  # see `rolled_taps`

    def for_channels(self, channels: slice, outputs: int) -> "Filters":
        """`channels` are whole groups of `outputs`, or whole vectors of one group."""
        group, first = divmod(channels.start, outputs)
        count = channels.stop - channels.start
        vectors = slice(first // self.lanes, -(-(first + count) // self.lanes))
        part = slice(group, -(-channels.stop // outputs)), vectors
        return Filters(self.panels[part], self.bias[part], *self[2:])


def arrange_filters(weight: Array, bias: Array | None, groups: int, dtype: DType) -> Filters:
    outputs = len(weight) // groups
    pixels, lanes = tile_shape(outputs, dtype)
    panels = panels_of(weight, groups, lanes, dtype, is_tap_major=True)
    biases = np.zeros((groups, panels.shape[1] * lanes), dtype)
    if bias is not None:
        biases[:, :outputs] = bias.reshape(groups, outputs)
    return Filters(panels, biases.reshape(groups, -1, lanes), pixels, lanes, False, 1)


def rolled_taps(taps: int, stride: int, dilation: int) -> int:
    """How many of a depthwise filter's taps along an axis go to `correlate` at once, or else 1.

    It applies where a pixel's next tap is also the next pixel's tap, and the weights fit registers.
    """
    return taps if stride == dilation and taps in (3, 5, 7) else 1


def arrange_depthwise(weight: Array, bias: Array, window: Window) -> Filters:
    """`weight` is [channels, taps]. Both arrays are of the compute type."""
    panel = np.ascontiguousarray(weight.T)[None, None, :, None]
    lanes = min(32 // weight.itemsize, len(weight))
    rolled = rolled_taps(window.columns, window.column_stride, window.column_dilation)
    return Filters(panel, bias[None, None], 8, lanes, True, rolled)


def convolve_block(images: Array, window: Window, filters: Filters, out: Array) -> None:
    """Convolve staged images on the calling thread, skipping the taps in the padding."""
    term_offsets = np.empty(filters.panels[0, 0, ..., 0].size, INDEX)
    _convolve(images, window, filters, term_offsets, out)


@kernel
def _convolve(
    images: Input, window: Window, filters: Filters, term_offsets: DenseOutput, out: Output
) -> None:
    """Cut the result into rectangles whose windows have the same taps on the image.

    A rectangle's pixels are listed in chunks, across rows and images, so that a narrow one fills
    its tiles too. `term_offsets` is workspace, for where each term of a window lies.
    """
    (count, _, rows, columns), (_, _, taps, inputs, _) = out.shape, filters.panels.shape
    for tap in range(taps):
        ky, kx = divmod(tap, window.columns)
        at = _offset_of(images, 0, ky * window.row_dilation, kx * window.column_dilation)
        for input in range(inputs):
            store(term_offsets, (tap * inputs + input,), at + input * images.itemsize)
    offsets, widest = local_array(0, (2, CHUNK)), columns
    if filters.is_depthwise:  # go down narrow strips, so that the rows above are in the L1 cache
        widest = maximum(_STRIP_BYTES // (out.shape[1] * out.itemsize) // filters.pixels, 1)
        widest *= filters.pixels
    first_row = 0
    while first_row < rows:
        down, row_stop = row_taps(window, first_row, images), first_row + 1
        while row_stop < rows and row_taps(window, row_stop, images)[1:] == down[1:]:
            row_stop += 1
        first = 0
        while first < columns:
            across, end = column_taps(window, first, images), first + 1
            stop = minimum(first + widest, columns)
            while end < stop and column_taps(window, end, images)[1:] == across[1:]:
                end += 1
            terms = _terms_inside(window, down, across, inputs)
            image, row, column = 0, first_row, first
            while image < count:
                listed = 0
                while listed < CHUNK and image < count:
                    y = row * window.row_stride - window.top
                    x = column * window.column_stride - window.left
                    store(offsets, (_READ, listed), _offset_of(images, image, y, x))
                    store(offsets, (_WRITE, listed), _offset_of(out, image, row, column))
                    listed, column = listed + 1, column + 1
                    if column == end:
                        row, column = row + 1, first
                    if row == row_stop:
                        image, row = image + 1, first_row
                for spare in range(listed, minimum(listed + filters.pixels, CHUNK)):
                    for side in (_READ, _WRITE):  # the last tile is filled up with the first pixel
                        store(offsets, (side, spare), load_scalar(offsets, (side, 0)))
                multiply = _multiplier_for(filters.is_depthwise)
                multiply(images, window, term_offsets, terms, offsets, listed, filters, out)
            first = end
        first_row = row_stop


@inline
def _terms_inside(window: Window, down: Taps, across: Taps, inputs: int) -> _Runs:
    step, length = window.columns * inputs, (across[2] - across[1]) * inputs
    first, count = down[1] * step + across[1] * inputs, down[2] - down[1]
    return (first, 1, step, count * length) if length == step else (first, count, step, length)


@inline
def _offset_of(images: Array, image: int, y: int, x: int) -> int:
    return int(image * images.strides[0] + y * images.strides[2] + x * images.strides[3])


@inline
def _multiply(
    images: Array, window: Window, term_offsets: Array, terms: _Runs, offsets: Array, listed: int,
    filters: Filters, out: Array,
) -> None:  # fmt: skip
    """Compute the `listed` pixels, whose windows and results are at the byte `offsets`."""
    panels, bias, pixels, lanes, _, _ = filters
    first_term, runs, run_step, run_length = terms
    groups, vectors, _, inputs, _ = panels.shape
    outputs, size = out.shape[1] // groups, images.itemsize
    for group in range(groups):
        for vector in range(vectors):
            panel = group * panels.strides[0] + vector * panels.strides[1]
            channel, remaining = group * outputs + vector * lanes, outputs - vector * lanes
            for tile in range(0, listed, pixels):
                shifts = load(offsets, (_READ, tile), pixels) + group * inputs * size
                for pixel in range(pixels):
                    prefetch(out, load_scalar(offsets, (_WRITE, tile + pixel)) + channel * size)
                totals = copies(load(bias, (group, vector, 0), lanes), pixels)
                for run in range(runs):
                    first = first_term + run * run_step
                    for term in range(first, first + run_length):
                        at = load_scalar(term_offsets, (term,))
                        weights = load(panels, panel + term * lanes * size, lanes)
                        totals = fma_each(splat_each(images, at, shifts, lanes), weights, totals)
                for pixel, total in enumerate(totals):
                    at = load_scalar(offsets, (_WRITE, tile + pixel)) + channel * size
                    store_partial(out, at, remaining, total, lanes)


@inline
def _multiply_depthwise(
    images: Array, window: Window, term_offsets: Array, terms: _Runs, offsets: Array, listed: int,
    filters: Filters, out: Array,
) -> None:  # fmt: skip
    """As `_multiply`. This is bound by memory, so it takes each pixel's channels in order."""
    weight, bias, pixels, lanes, _, rolled = filters
    first_term, runs, run_step, run_length = terms
    channels, size = out.shape[1], images.itemsize
    has_whole_rows = rolled > 1 and runs == 1 and run_length >= rolled
    step, tap_step = window.column_dilation * images.strides[3], weight.strides[2]
    row_of_weights = lane_numbers(rolled) * tap_step
    last_tap = load_scalar(term_offsets, (len(term_offsets) - 1,))
    spread = minimum(window.column_stride, 2)  # bytes of input to fetch for each byte of result
    for tile in range(0, listed, pixels):
        reads, read = load(offsets, (_READ, tile), pixels), load_scalar(offsets, (_READ, tile))
        write = load_scalar(offsets, (_WRITE, tile))
        is_rolling = has_whole_rows and all_lanes(reads == lane_numbers(pixels) * step + read)
        for next_channel in range(0, channels, lanes):
            # Fetch the tile below in memory order, as fast as this one is used.
            share, done = pixels * lanes * size, next_channel * pixels * size
            _prefetch_bytes(out, write + out.strides[2] + done, share)
            for row in range(1, minimum(window.row_stride, 2) + 1):
                at = read + last_tap + row * images.strides[2] + done * spread
                _prefetch_bytes(images, at, share * spread)
            shift = minimum(next_channel, channels - lanes) * size  # the last vector may overlap
            totals = copies(load(bias, shift, lanes), pixels)
            if is_rolling:
                for tap in range(first_term, first_term + run_length, rolled):
                    weights = load_each(weight, tap * tap_step + shift, row_of_weights, lanes)
                    at = read + shift + load_scalar(term_offsets, (tap,))
                    totals = correlate(images, at, step, weights, totals)
            for run in range(0 if is_rolling else runs):
                first = first_term + run * run_step
                for tap in range(first, first + run_length):
                    at = shift + load_scalar(term_offsets, (tap,))
                    factor = load(weight, tap * tap_step + shift, lanes)
                    totals = fma_each(load_each(images, at, reads, lanes), factor, totals)
            for pixel, total in enumerate(totals):
                store(out, load_scalar(offsets, (_WRITE, tile + pixel)) + shift, total)


@inline
def _prefetch_bytes(array: Array, start: int, size: int) -> None:
    for at in range(start, start + size, CACHE_LINE):
        prefetch(array, at)


_multiplier_for = chooser({False: _multiply, True: _multiply_depthwise})

"""The direct kernel: it sums a tile of pixels by a vector of output channels in registers.

It is a matrix product that reads each window where it lies, through a table of offsets.
"""

from typing import TypeAlias

import numpy as np

from cuvision._core.allocation import CACHE_LINE
from cuvision._core.dtypes import INDEX, Array
from cuvision._core.windows import Window
from cuvision._cpu.channel_vectors import write_tile
from cuvision._cpu.jit import DenseOutput, Input, Output, inline, kernel
from cuvision._cpu.simd.memory import (
    load,
    load_fields,
    load_scalar,
    local_array,
    prefetch,
    splat_each,
    store_fields,
    zero_of,
)
from cuvision._cpu.simd.vectors import copies, fma_each, maximum, minimum
from cuvision._ops.convolution.cpu.panels import Filters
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
from cuvision._ops.convolution.cpu.row_tiles import convolve_rows

_PASS_BYTES = 128 << 10  # of a panel; all of a chunk's tiles use this part while it is in the cache

# (the list of pixels, their number, their sums for one vector of outputs)
_Chunk: TypeAlias = tuple[Array, int, Array]


def convolve_block(images: Array, window: Window, filters: Filters, out: Array) -> None:
    """Convolve on the calling thread, skipping the taps in the padding.

    `images` are of the compute type. Both they and `out` may have any strides.
    """
    _, _, taps, inputs, _ = filters.panels.shape
    term_offsets = np.empty(taps * inputs, INDEX)
    width_limit = convolve_rows(images, window, filters, term_offsets, out)
    _convolve(images, window, filters, term_offsets, width_limit, out)


@kernel
def _convolve(
    images: Input,
    window: Window,
    filters: Filters,
    term_offsets: DenseOutput,
    width_limit: int,
    out: Output,
) -> None:
    """Fill the rectangles narrower than `width_limit`. `term_offsets` is workspace."""
    (_, _, rows, columns), (groups, vectors, _, inputs, _) = out.shape, filters.panels.shape
    outputs, lanes = out.shape[1] // groups, filters.lanes
    fill_term_offsets(images, window, inputs, term_offsets)
    offsets, sums = local_array(0, (2, CHUNK)), local_array(zero_of(images), (CHUNK, lanes))
    rectangle = first_rectangle(images, window, out, columns)
    while rectangle[0] < rows:
        terms, width = terms_inside(images, window, rectangle, inputs), rectangle[3] - rectangle[2]
        unfilled = pixels_in(rectangle, out) if width < width_limit else 0
        for start in range(0, unfilled, CHUNK):
            listed = list_pixels(images, window, out, rectangle, start, offsets)
            chunk = offsets, listed, sums
            for panel in range(groups * vectors):
                group, vector = divmod(panel, vectors)
                first = group * outputs + vector * lanes
                results = out[:, first : minimum(first + lanes, (group + 1) * outputs)]
                _multiply(images, term_offsets, terms, filters, (group, vector), chunk, results)
                _write(chunk, width - start % width, width, results, lanes)
        rectangle = next_rectangle(images, window, out, rectangle, columns)


@inline
def _multiply(
    images: Array, term_offsets: Array, terms: Runs, filters: Filters, which: tuple[int, int],
    chunk: _Chunk, results: Array,
) -> None:  # fmt: skip
    """Fill the chunk's sums from one panel. `which` is its (group, vector).

    The tiles of a pass prefetch the next pass's weights. 1×1 filters read each pixel only once for
    a panel, so their first panel would wait for the images, and prefetches those instead.
    """
    (panels, bias, pixels, lanes), (group, vector) = filters, which
    (offsets, listed, sums), (_, _, taps, inputs, _) = chunk, panels.shape
    first_term, runs, run_step, run_length = terms
    panel = group * panels.strides[0] + vector * panels.strides[1]
    term_bytes, fetches_pixels = lanes * sums.itemsize, taps == 1 and vector == 0
    pace = pixels * sums.itemsize if fetches_pixels else pixels * term_bytes // CHUNK
    for first in range(0, taps * inputs, _PASS_BYTES // term_bytes):
        stop = minimum(first + _PASS_BYTES // term_bytes, taps * inputs)
        for tile in range(0, listed, pixels):
            shifts = load(offsets, (READ, tile), pixels) + group * inputs * images.strides[1]
            if first:
                totals = load_fields(sums, (tile, 0), pixels, lanes)
            else:
                totals = copies(load(bias, (group, vector, 0), lanes), pixels)
                _prefetch_results(results, offsets, tile, pixels)
            # `ahead` is the byte to prefetch, of the panels or of the images. A term adds `pace`.
            ahead = panel + stop * term_bytes + tile // pixels * (stop - first) * pace
            if fetches_pixels:  # two tiles on, as a tile's pixels take ``inputs * pace`` bytes
                ahead = load_scalar(offsets, (READ, tile)) + (2 * inputs + first) * pace
            for run in range(runs):
                begin = first_term + run * run_step
                for term in range(maximum(begin, first), minimum(begin + run_length, stop)):
                    at = load_scalar(term_offsets, (term,))
                    weights = load(panels, panel + term * term_bytes, lanes)
                    totals = fma_each(splat_each(images, at, shifts, lanes), weights, totals)
                    if term_bytes > 2 * CACHE_LINE:  # a narrower tile has no cycle to spare
                        if fetches_pixels:
                            prefetch(images, ahead)
                        else:
                            prefetch(panels, ahead)
                        ahead += pace
            store_fields(sums, (tile, 0), totals)


@inline
def _prefetch_results(results: Array, offsets: Array, tile: int, pixels: int) -> None:
    """Fetch a tile's share of the chunk's results.

    Pixel p fetches the channels that equal p modulo 16. That reaches each cache line of float32
    once, whether the channels or the pixels are adjacent.
    """
    for pixel in range(tile, tile + pixels):
        channel = pixel & 15
        while channel < results.shape[1]:
            prefetch(results, load_scalar(offsets, (WRITE, pixel)) + channel * results.strides[1])
            channel += 16


@inline
def _write(chunk: _Chunk, first_width: int, width: int, results: Array, lanes: int) -> None:
    """Copy the chunk's sums to `results`. Its first row has `first_width` pixels at most."""
    offsets, listed, sums = chunk
    start, stop = 0, first_width
    while start < listed:
        size = minimum(stop, listed) - start, results.shape[1]
        write_tile(sums[start:], size, results, load_scalar(offsets, (WRITE, start)), lanes)
        start, stop = stop, stop + width

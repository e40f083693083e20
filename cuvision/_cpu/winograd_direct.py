"""Winograd's forward for one group, with no BLAS, whose spinning threads would starve ours.

Each thread takes a block of tiles to their spectra, multiplies them and takes them back while they
are in its cache. It transforms the filters as it goes, since their spectra are four times as large.
"""

import math
from collections.abc import Iterator

import numpy as np

from cuvision._core.allocation import aligned_empty
from cuvision._core.blocks import ALL, Block, blocks_of, even_slices
from cuvision._core.convolutions import Convolution
from cuvision._core.dtypes import Array, DType, compute_dtype
from cuvision._core.images import as_planes
from cuvision._core.staging import copy_images, dense, filling
from cuvision._core.winograd import POINTS, TILE, filter_rows, pixels_of_tiles, tile_grid
from cuvision._cpu.channels import load_run, store_run
from cuvision._cpu.jit import DenseInput, DenseOutput, inline, kernel
from cuvision._cpu.memory import load, load_fields, peek, splat_each, store, zero_of
from cuvision._cpu.simd import Vector, copies, fma, fma_each, minimum, splat
from cuvision._cpu.threads import share, threads_for
from cuvision._cpu.windows import staged
from cuvision._cpu.winograd_results import winograd_results
from cuvision._cpu.winograd_spectra import LANES, transform_tiles

_SUMS = 6  # tiles, which take 12 of AVX2's 16 registers
_PART = 128  # inputs that are summed apart, or a long sum would outgrow its terms
_BLOCK_BYTES, _ALL_BLOCKS_BYTES = 3 << 20, 54 << 20
_LEAST_TILES = 48  # to repay transforming the filters, which each block does anew


def winograd_direct(convolution: Convolution, bias: Array | None, out: Array) -> None:
    images, weight, window, size = convolution
    real, (outputs, inputs) = compute_dtype(out.dtype), weight.shape[:2]
    filters, rows = _arrange_filters(weight, real), filter_rows(real)
    wanted = threads_for(0.06 * out.size * inputs + 0.4 * (images.size + out.size))
    tasks, threads = _plan(convolution, real, wanted)
    most = max(math.prod(tiles.lengths) for tiles in tasks)

    def worker(mine: Iterator[Block]) -> None:
        of_input = aligned_empty((POINTS**2 * most + _SUMS, inputs), real)
        of_result = aligned_empty((POINTS**2 * most * outputs,), real)
        panel = aligned_empty((POINTS, min(inputs, _PART), LANES), real)
        for tiles in mine:
            block, count = pixels_of_tiles(tiles, size), math.prod(tiles.lengths)
            read = window.read_by(block._replace(channels=ALL), images.shape[2:])
            moved, used = window.between(read, block), POINTS**2 * count
            spectra = of_input[:used].reshape(POINTS**2, *tiles.lengths, inputs)
            transform_tiles(staged(images[read]), moved.top, moved.left, spectra, POINTS, 0, count)
            of_input[used : used + _SUMS] = 0
            first, end = tiles.channels.start, tiles.channels.stop
            products = of_result[: used * (end - first)].reshape(POINTS**2, count, -1)
            _multiply(of_input, filters[first // LANES :], rows, panel, products)
            with filling(out[block], real, None if bias is None else bias[first:end]) as room:
                winograd_results(products, room)

    share(worker, tasks, threads)


def _plan(convolution: Convolution, real: DType, threads: int) -> tuple[list[Block], int]:
    """Blocks of tiles, and how many of the threads the buffer has room for.

    If the blocks are too few for those, the result's channels are cut too.
    """
    (outputs, inputs), grid = convolution.weight.shape[:2], tile_grid(convolution.size)
    count, vectors = len(convolution.images), -(-outputs // LANES)
    # Its spectra, and its staged pixels, which in a single row of tiles are 6 high.
    tile_bytes = (POINTS + TILE) * POINTS * (inputs + outputs) * real.itemsize
    fitting = max(_ALL_BLOCKS_BYTES // tile_bytes, 1)
    tiles = min(_BLOCK_BYTES // tile_bytes, count * math.prod(grid) // threads)
    blocks = list(blocks_of(count, grid, min(max(tiles, _LEAST_TILES), fitting)))
    threads = min(threads, fitting // max(math.prod(block.lengths) for block in blocks))
    parts = even_slices(vectors, -(-vectors * len(blocks) // threads))
    cuts = [slice(part.start * LANES, min(part.stop * LANES, outputs)) for part in parts]
    return [block._replace(channels=cut) for block in blocks for cut in cuts], threads


def _arrange_filters(weight: Array, real: DType) -> Array:
    """[vector of outputs, input, tap, lane]."""
    outputs, inputs = weight.shape[:2]
    whole, weight = outputs // LANES, dense(weight, real).reshape(outputs, inputs, -1)
    filters = aligned_empty((-(-outputs // LANES), *weight.shape[1:], LANES), real)
    if whole:
        by_vector = weight[: whole * LANES].reshape(whole, LANES, inputs, -1)
        copy_images(by_vector, as_planes(filters[:whole], True))
    if rest := outputs % LANES:
        filters[whole] = 0
        filters[whole, ..., :rest] = np.moveaxis(weight[-rest:], 0, -1)
    return filters


@inline
def _at_point(rows: Array, point: int, first: Vector, second: Vector, third: Vector) -> Vector:
    total = fma(second, peek(rows, (point, 1)), first * peek(rows, (point, 0)))
    return fma(third, peek(rows, (point, 2)), total)


@inline
def _fill_panel(filters: Array, at: tuple[int, int, int], rows: Array, panel: Array) -> None:
    """One row of the spectra of a vector of filters, for the inputs from a first one on."""
    vector, first, down = at
    for input in range(minimum(panel.shape[1], filters.shape[1] - first)):
        taps = load_fields(filters, (vector, first + input, 0, 0), 9, LANES)
        left = _at_point(rows, down, taps[0], taps[3], taps[6])
        middle = _at_point(rows, down, taps[1], taps[4], taps[7])
        right = _at_point(rows, down, taps[2], taps[5], taps[8])
        for across in range(POINTS):
            store(panel, (across, input, 0), _at_point(rows, across, left, middle, right))


@kernel
def _multiply(
    spectra: DenseInput, filters: DenseInput, rows: DenseInput, panel: DenseOutput,
    products: DenseOutput,
) -> None:  # fmt: skip
    """`spectra` are [36 × tiles, inputs], and then rows for the last sums to run over.

    `products` are [36, tiles, outputs], and `panel` is room for [6, `_PART` inputs, lane].
    """
    (_, tiles, outputs), inputs = products.shape, spectra.shape[1]
    zero, step = splat(zero_of(products), LANES), spectra.strides[0]
    for item in range(POINTS * -(-outputs // LANES)):
        vector, down = divmod(item, POINTS)
        channel, remaining = vector * LANES, outputs - vector * LANES
        for first in range(0, inputs, _PART):
            _fill_panel(filters, (vector, first, down), rows, panel)
            for across in range(POINTS):
                point = down * POINTS + across
                for tile in range(0, tiles, _SUMS):
                    totals = copies(zero, _SUMS)
                    at = (point * tiles + tile) * step + first * spectra.itemsize
                    for input in range(minimum(_PART, inputs - first)):
                        values = splat_each(spectra, at, step, _SUMS, LANES)
                        totals = fma_each(values, load(panel, (across, input, 0), LANES), totals)
                        at += spectra.itemsize
                    for later, total in enumerate(totals):
                        if tile + later < tiles:
                            place = point, tile + later, channel
                            before = load_run(products, place, remaining, LANES) if first else zero
                            store_run(products, place, remaining, before + total, LANES)

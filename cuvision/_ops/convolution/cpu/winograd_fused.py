"""Winograd's forward for one group. It avoids BLAS, whose spinning threads would starve our pool.

Each thread runs the input transform, the products and the output transform on a block of tiles
while the block is in its cache. It transforms the filters as it goes, since transformed filters are
four times as large.
"""

import math
from collections.abc import Iterator

from cuvision._core.allocation import aligned_empty
from cuvision._core.dtypes import Array, DType, compute_dtype_for
from cuvision._core.image_blocks import ALL, Block, blocks_of, even_slices
from cuvision._core.staging import staged_output
from cuvision._cpu.channel_vectors import load_partial, store_partial
from cuvision._cpu.jit import DenseInput, DenseOutput, inline, kernel
from cuvision._cpu.simd.memory import load, load_fields, load_scalar, splat_each, store, zero_of
from cuvision._cpu.simd.target import register_bytes
from cuvision._cpu.simd.vectors import Vector, copies, fma, fma_each, lane_numbers, minimum, splat
from cuvision._cpu.threads import run_tasks, threads_for
from cuvision._cpu.windows import staged
from cuvision._ops.convolution.cpu.panels import panels_of
from cuvision._ops.convolution.cpu.winograd import LANES, transform_output, transform_tiles
from cuvision._ops.convolution.params import Convolution
from cuvision._ops.convolution.winograd_tables import (
    POINTS,
    TILE,
    filter_matrix,
    pixels_of_tiles,
    tile_grid,
)

# Tiles that are multiplied at once: their sums take 12 of AVX2's registers, or 8 of AVX-512's.
_ACCUMULATORS = 8 if register_bytes() == 64 else 6
_PANEL_INPUTS = 128  # input channels in each partial sum, which limits the rounding error
_BLOCK_BYTES, _ALL_BLOCKS_BYTES = 3 << 20, 54 << 20
_MIN_TILES = 48  # to repay transforming the filters, which each block does anew


def winograd_fused(convolution: Convolution, bias: Array | None, out: Array) -> None:
    images, weight, window, size = convolution
    compute_dtype, (outputs, inputs) = compute_dtype_for(out.dtype), weight.shape[:2]
    (filters,), _ = panels_of(weight, 1, LANES, compute_dtype, is_tap_major=False)
    matrix = filter_matrix(compute_dtype)
    wanted = threads_for(0.06 * out.size * inputs + 0.4 * (images.size + out.size))
    tasks, threads = _make_tasks(convolution, compute_dtype, wanted)
    most_tiles = max(math.prod(tiles.lengths) for tiles in tasks)

    def worker(queue: Iterator[Block]) -> None:
        input_memory = aligned_empty(
            (POINTS**2 * most_tiles + _ACCUMULATORS, inputs), compute_dtype
        )
        product_memory = aligned_empty((POINTS**2 * most_tiles * outputs,), compute_dtype)
        panel = aligned_empty((POINTS, min(inputs, _PANEL_INPUTS), LANES), compute_dtype)
        for tiles in queue:
            block, count = pixels_of_tiles(tiles, size), math.prod(tiles.lengths)
            read = window.input_block(block._replace(channels=ALL), images.shape[2:])
            block_window, used = window.relative_to(read, block), POINTS**2 * count
            transformed = input_memory[:used].reshape(POINTS**2, *tiles.lengths, inputs)
            top, left = block_window.top, block_window.left
            transform_tiles(staged(images[read]), top, left, transformed, POINTS, 0, count)
            input_memory[used : used + _ACCUMULATORS] = 0
            first, end = tiles.channels.start, tiles.channels.stop
            products = product_memory[: used * (end - first)].reshape(POINTS**2, count, -1)
            _matmul(input_memory, filters[first // LANES :], matrix, panel, products)
            block_bias = None if bias is None else bias[first:end]
            with staged_output(out[block], compute_dtype, block_bias) as target:
                transform_output(products, target)

    run_tasks(worker, tasks, threads)


def _make_tasks(
    convolution: Convolution, compute_dtype: DType, threads: int
) -> tuple[list[Block], int]:
    """Return the tasks, which are blocks of tiles, and how many threads the memory cap allows.

    If there are too few blocks for the threads, the result's channels are divided too.
    """
    (outputs, inputs), grid = convolution.weight.shape[:2], tile_grid(convolution.size)
    count, vectors = len(convolution.images), -(-outputs // LANES)
    # A tile's 6×6 transformed values, and its staged pixels: 6×4 if the block is one row of tiles.
    tile_bytes = (POINTS + TILE) * POINTS * (inputs + outputs) * compute_dtype.itemsize
    tile_limit = max(_ALL_BLOCKS_BYTES // tile_bytes, 1)
    tiles = min(_BLOCK_BYTES // tile_bytes, count * math.prod(grid) // threads)
    blocks = list(blocks_of(count, grid, min(max(tiles, _MIN_TILES), tile_limit)))
    threads = min(threads, tile_limit // max(math.prod(block.lengths) for block in blocks))
    parts = even_slices(vectors, -(-vectors * len(blocks) // threads))
    cuts = [slice(part.start * LANES, min(part.stop * LANES, outputs)) for part in parts]
    return [block._replace(channels=cut) for block in blocks for cut in cuts], threads


@inline
def _at_point(matrix: Array, point: int, first: Vector, second: Vector, third: Vector) -> Vector:
    """The dot product of three taps with row `point` of the filter transform's `matrix`."""
    total = fma(second, load_scalar(matrix, (point, 1)), first * load_scalar(matrix, (point, 0)))
    return fma(third, load_scalar(matrix, (point, 2)), total)


@inline
def _fill_panel(filters: Array, at: tuple[int, int, int], matrix: Array, panel: Array) -> None:
    """Fill `panel` with one row of the 6×6 transforms of a vector of filters.

    `at` is (vector of outputs, first input channel, row of the transform).
    """
    vector, first, i = at
    for input in range(minimum(panel.shape[1], filters.shape[1] - first)):
        taps = load_fields(filters, (vector, first + input, 0, 0), 9, LANES)
        left = _at_point(matrix, i, taps[0], taps[3], taps[6])
        middle = _at_point(matrix, i, taps[1], taps[4], taps[7])
        right = _at_point(matrix, i, taps[2], taps[5], taps[8])
        for j in range(POINTS):
            store(panel, (j, input, 0), _at_point(matrix, j, left, middle, right))


@kernel
def _matmul(
    transformed: DenseInput,
    filters: DenseInput,
    matrix: DenseInput,
    panel: DenseOutput,
    products: DenseOutput,
) -> None:
    """Fill [36, tiles, outputs] `products`, transforming the filters a panel at a time.

    `transformed` is [36 * tiles, inputs], followed by spare rows that the last tiles may overrun.
    `panel` is workspace of [6, up to `_PANEL_INPUTS`, lane].
    """
    (_, tiles, outputs), inputs = products.shape, transformed.shape[1]
    zero, step = splat(zero_of(products), LANES), transformed.strides[0]
    shifts = lane_numbers(_ACCUMULATORS) * step
    for item in range(POINTS * -(-outputs // LANES)):
        vector, i = divmod(item, POINTS)
        channel, remaining = vector * LANES, outputs - vector * LANES
        for first in range(0, inputs, _PANEL_INPUTS):
            _fill_panel(filters, (vector, first, i), matrix, panel)
            for j in range(POINTS):
                point = i * POINTS + j
                for tile in range(0, tiles, _ACCUMULATORS):
                    totals = copies(zero, _ACCUMULATORS)
                    at = (point * tiles + tile) * step + first * transformed.itemsize
                    for input in range(minimum(_PANEL_INPUTS, inputs - first)):
                        values = splat_each(transformed, at, shifts, LANES)
                        totals = fma_each(values, load(panel, (j, input, 0), LANES), totals)
                        at += transformed.itemsize
                    for later, total in enumerate(totals):
                        if tile + later < tiles:
                            index = point, tile + later, channel
                            before = (
                                load_partial(products, index, remaining, LANES) if first else zero
                            )
                            store_partial(products, index, remaining, before + total, LANES)

"""Depthwise convolution: the direct algorithm where each channel has one filter."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cuvision._core.dtypes import Array, compute_dtype_for
from cuvision._core.image_blocks import ALL, Block, even_slices
from cuvision._core.windows import Window
from cuvision._cpu.jit import DenseInput, DenseOutput, Input, Output, Static, kernel
from cuvision._cpu.row_bands import (
    MIN_BAND_LANES,
    Banding,
    band_at,
    fill_slab,
    plan_slab,
    start_of_row,
)
from cuvision._cpu.simd.memory import (
    correlate,
    load_each,
    load_fields,
    load_scalar,
    prefetch,
    splat_each,
    store,
)
from cuvision._cpu.simd.vectors import copies, fma_each, lane_numbers, splat
from cuvision._cpu.threads import parallel_for, run_tasks, threads_for
from cuvision._cpu.windows import for_each_block
from cuvision._ops.convolution.cpu.depthwise_pixels import filter_pixels, rolled_taps
from cuvision._ops.convolution.params import Convolution

_LANES = MIN_BAND_LANES
_VECTORS = 8  # sums that the kernel for planes keeps in registers
MAX_COLUMNS = 1 << 14  # longer rows, such as a sound's, are filtered in parts
_TAP_COST = 0.04  # nanoseconds


class _PlaneFilters(NamedTuple):
    weight: DenseInput  # [C, taps]
    bias: DenseInput
    taps: DenseInput  # each tap's byte offset in the slab, for the first window
    tiles: DenseInput  # see `_tiles_of`
    rolled: Static  # see `rolled_taps`


def is_one_column(result: Array) -> bool:
    """Whether `result` is a long column, which the kernels take better as a row."""
    return bool(
        result.shape[3] == 1 and result.shape[2] >= _LANES and result.strides[2] == result.itemsize
    )


def convolve_depthwise(convolution: Convolution, bias: Array | None, out: Array) -> None:
    if is_one_column(out):
        convolution, out = convolution.transposed(), out.swapaxes(2, 3)
    images, weight, window, _ = convolution
    dtype = compute_dtype_for(out.dtype)
    weight = np.ascontiguousarray(weight, dtype).reshape(len(weight), -1)
    bias = np.zeros(len(weight), dtype) if bias is None else bias
    if out.shape[3] <= MAX_COLUMNS:
        _convolve(images, window, weight, bias, out)
        return
    parts = even_slices(out.shape[3], MAX_COLUMNS)
    threads = threads_for(_TAP_COST * out.size * window.taps)

    def worker(queue: Iterator[slice]) -> None:
        for columns in queue:
            block = Block(ALL, ALL, slice(0, out.shape[2]), columns)
            read = window.input_block(block, images.shape[2:])
            _convolve(images[read], window.relative_to(read, block), weight, bias, out[block])

    run_tasks(worker, parts, threads)


def _convolve(images: Array, window: Window, weight: Array, bias: Array, out: Array) -> None:
    cost = _TAP_COST * out.size * window.taps
    rolled = rolled_taps(window.rows, window.row_stride, window.row_dilation)
    rolled = rolled if out.shape[2] >= _VECTORS else 1
    if slab_layout := plan_slab(images, window, out, 0, _VECTORS if rolled > 1 else 1):
        tiles = _tiles_of(slab_layout.banding.band_rows, out.shape[3], rolled > 1)
        filters = _PlaneFilters(weight, bias, slab_layout.tap_offsets, tiles, rolled)

        def filter_bands(start: int, stop: int) -> None:
            slab = slab_layout.new_slab()
            _filter_planes(images, window, slab_layout.banding, filters, slab, out, start, stop)

        parallel_for(filter_bands, 0, slab_layout.bands_in(images), cost + 0.15 * images.size)
        return

    def filter_block(source: Array, read: Block, target: Array, block: Block) -> None:
        own = weight[block.channels], bias[block.channels]
        filter_pixels(source, window.relative_to(read, block), *own, target)

    for_each_block(filter_block, images, window.input_block, out, cost)


@functools.lru_cache(maxsize=256)
def _tiles_of(rows: int, columns: int, runs_down: bool) -> Array:
    """A band's vectors, as [tiles, 2, `_VECTORS`] rows and first columns, from the top down.

    A tile runs down a column, or along the rows. A last vector that would overhang its row is
    shifted back, and the last tile is filled up with the last vector.
    """
    firsts = np.minimum(np.arange(0, columns, _LANES), columns - _LANES)
    vectors = np.stack(np.meshgrid(np.arange(rows), firsts, indexing="ij"))
    if runs_down:
        vectors = vectors.reshape(2, -1, _VECTORS, len(firsts)).swapaxes(2, 3)
    vectors = vectors.reshape(2, -1)
    vectors = np.pad(vectors, [(0, 0), (0, -vectors.shape[1] % _VECTORS)], "edge")
    return vectors.reshape(2, -1, _VECTORS).swapaxes(0, 1).copy()


@kernel
def _filter_planes(
    images: Input,
    window: Window,
    banding: Banding,
    filters: _PlaneFilters,
    slab: DenseOutput,
    out: Output,
    start: int,
    stop: int,
) -> None:
    """Filter bands [start, stop), a tile at a time."""
    weight, bias, taps, tiles, rolled = filters
    line_step, size = window.row_stride * slab.strides[0], slab.itemsize
    column_of_weights = lane_numbers(rolled) * window.columns * size
    reach = _LANES * window.row_stride * window.column_stride * images.itemsize  # of a vector
    for number in range(start, stop):
        band = _, channel, first_row, row_stop = band_at(banding, number, images)
        fill_slab(images, window, banding, band, slab)
        initial = splat(load_scalar(bias, (channel,)), _LANES)
        corner = start_of_row(out, band, first_row)
        next_input = start_of_row(images, band, row_stop * window.row_stride)
        next_output = start_of_row(out, band, row_stop)
        for tile in range(len(tiles)):
            top, totals = load_scalar(tiles, (tile, 0, 0)), copies(initial, _VECTORS)
            if first_row + top >= row_stop:
                break
            if rolled > 1:
                at = top * line_step + load_scalar(tiles, (tile, 1, 0)) * size
                for kx in range(window.columns):
                    weights = splat_each(weight, (channel, kx), column_of_weights, _LANES)
                    first = at + load_scalar(taps, (kx,))
                    totals = correlate(slab, first, line_step, weights, totals)
            else:
                rows, columns = load_fields(tiles, (tile, 0, 0), 2, _VECTORS)
                shifts = rows * line_step + columns * size
                for tap in range(len(taps)):
                    values = load_each(slab, load_scalar(taps, (tap,)), shifts, _LANES)
                    factor = splat(load_scalar(weight, (channel, tap)), _LANES)
                    totals = fma_each(values, factor, totals)
            for vector, total in enumerate(totals):
                row = top + vector if rolled > 1 else load_scalar(tiles, (tile, 0, vector))
                if first_row + row < row_stop:
                    column = load_scalar(tiles, (tile, 1, 0 if rolled > 1 else vector))
                    store(out, corner + row * out.strides[2] + column * out.itemsize, total)
            # Keep memory busy, by fetching as much of the next band as this tile took.
            for vector in range(0, _VECTORS, 2):
                prefetch(images, next_input + (tile * _VECTORS + vector) * reach)
                prefetch(out, next_output + (tile * _VECTORS + vector) * _LANES * out.itemsize)

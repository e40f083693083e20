"""Grids from affine matrices, and the matrices' gradient.

A volume's depth is merged into its rows. For the gradient, fixed chunks of tiles are summed
separately and then added up, so the result does not depend on the number of threads.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from cuvision._core.dtypes import Array
from cuvision._cpu.channel_vectors import TILE
from cuvision._cpu.jit import DenseOutput, Input, Output, Static, inline, kernel
from cuvision._cpu.simd.memory import load, load_scalar, local_array, store, zero_of
from cuvision._cpu.simd.vectors import (
    Vector,
    cast,
    fma,
    lane_numbers,
    lane_sum,
    maximum,
    minimum,
    splat,
    where,
)
from cuvision._cpu.threads import parallel_for
from cuvision._ops.sampling.cpu.grids import (
    read_grid,
    tile_at,
    tile_offset,
    tiles_per_image,
    write_locations,
)
from cuvision._ops.sampling.cpu.taps import LOCATIONS

_TILES_PER_CHUNK = 256


class GridShape(NamedTuple):
    depth: int
    height: int
    width: int
    align_corners: bool


def grid_shape(size: tuple[int, ...], align_corners: bool) -> GridShape:
    return GridShape(size[0] if len(size) == 3 else 1, size[-2], size[-1], align_corners)


@inline
def centre_of(pixel: Any, size: int, shape: GridShape) -> Any:
    """A pixel's normalised coordinate, from its index as a float, with a single rounding."""
    span = maximum(size - shape.align_corners, 1)
    return (pixel + pixel - cast(size - 1, pixel)) / cast(span, pixel)


@inline
def centres_from(column: int, shape: GridShape, zero: float) -> Vector:
    """The normalised x of a vector of columns from `column` on, in the type of `zero`."""
    return centre_of(cast(lane_numbers(LOCATIONS), zero) + column, shape.width, shape)


@inline
def row_centre(row: int, shape: GridShape, zero: float) -> tuple[float, float]:
    """The normalised (y, z) of a row, which is numbered through all of a volume's layers."""
    layer = row // shape.height
    return (
        centre_of(cast(row - layer * shape.height, zero), shape.height, shape),
        centre_of(cast(layer, zero), shape.depth, shape),
    )


def affine_grid(theta: Array, size: tuple[int, ...], align_corners: bool, grid: Array) -> None:
    out, shape = grid.transpose(0, 3, 1, 2), grid_shape(size, align_corners)
    work = functools.partial(_fill_tiles, theta, shape, out, len(size))
    parallel_for(work, 0, len(out) * tiles_per_image(out), 0.3 * out.size)


@kernel
def _fill_tiles(
    theta: Input, shape: GridShape, out: Output, dims: Static, start: int, stop: int
) -> None:
    zero = zero_of(theta)
    starts, results = local_array(zero, (dims,)), local_array(zero, (dims, LOCATIONS))
    for number in range(start, stop):
        image, row, first, length = tile_at(number, out.shape[2], out.shape[3])
        y, z = row_centre(row, shape, zero)
        for axis in range(dims):
            total = load_scalar(theta, (image, axis, dims))
            if dims == 3:
                total = fma(load_scalar(theta, (image, axis, 2)), z, total)
            store(starts, (axis,), fma(load_scalar(theta, (image, axis, 1)), y, total))
        for column in range(first, first + length, LOCATIONS):
            x = centres_from(column, shape, zero)
            for axis in range(dims):
                total = fma(x, load_scalar(theta, (image, axis, 0)), load_scalar(starts, (axis,)))
                store(results, (axis, 0), total)
            at = tile_offset(out, (image, row, column, 0), 0)
            write_locations(results, first + length - column, out, at, dims)


def affine_grid_backward(grads: Array, size: tuple[int, ...], align_corners: bool) -> Array:
    """The [N, dims, dims + 1] gradient, from [N, rows, columns, dims] `grads`."""
    dims, tiles = len(size), tiles_per_image(grads.transpose(0, 3, 1, 2))
    sums = np.zeros((len(grads), -(-tiles // _TILES_PER_CHUNK), dims, dims + 1))
    work = functools.partial(_sum_chunks, grads, grid_shape(size, align_corners), tiles, sums, dims)
    parallel_for(work, 0, len(sums) * sums.shape[1], 0.3 * grads.size)
    with np.errstate(all="ignore"):
        return sums.sum(1)


@kernel
def _sum_chunks(
    grads: Input,
    shape: GridShape,
    tiles: int,
    sums: DenseOutput,
    dims: Static,
    start: int,
    stop: int,
) -> None:
    """Sum gradient times (x, y, [z,] 1) over chunks [start, stop), numbered across the batch."""
    zero = zero_of(grads)
    values = local_array(zero, (3, TILE))
    for item in range(start, stop):
        image, chunk = divmod(item, sums.shape[1])
        for number in range(
            chunk * _TILES_PER_CHUNK, minimum((chunk + 1) * _TILES_PER_CHUNK, tiles)
        ):
            tile = _, row, first, length = tile_at(
                image * tiles + number, grads.shape[1], grads.shape[2]
            )
            read_grid(grads, tile, 1, values, dims)
            y, z = row_centre(row, shape, zero)
            for axis in range(dims):
                unweighted = weighted = splat(zero, LOCATIONS)
                for at in range(0, length, LOCATIONS):
                    grad = load(values, (axis, at), LOCATIONS)
                    if length - at < LOCATIONS:
                        grad = where(lane_numbers(LOCATIONS) < length - at, grad, 0)
                    unweighted += grad
                    weighted = fma(grad, centres_from(first + at, shape, zero), weighted)
                total = lane_sum(unweighted)
                terms = lane_sum(weighted), total * y, total * z if dims == 3 else total, total
                for column in range(dims + 1):
                    entry = image, chunk, axis, column
                    store(sums, entry, load_scalar(sums, entry) + terms[column])

"""Grids from affine matrices. A volume's layers lie one below another, as rows."""

import functools
from typing import Any, NamedTuple

from cuvision._core.dtypes import Array
from cuvision._cpu.grids import start_of, tile_at, tiles_in, write_locations
from cuvision._cpu.jit import Input, Output, Static, inline, kernel
from cuvision._cpu.memory import local_array, peek, store, zero_of
from cuvision._cpu.simd import Vector, cast, fma, lane_numbers, maximum
from cuvision._cpu.taps import LOCATIONS
from cuvision._cpu.threads import spread


class Lattice(NamedTuple):
    depth: int
    height: int
    width: int
    align_corners: bool


def lattice_of(size: tuple[int, ...], align_corners: bool) -> Lattice:
    return Lattice(size[0] if len(size) == 3 else 1, size[-2], size[-1], align_corners)


@inline
def centre_of(pixel: Any, size: int, lattice: Lattice) -> Any:
    """A pixel's normalised coordinate, from its number as a float. It is rounded once."""
    span = maximum(size - lattice.align_corners, 1)
    return (pixel + pixel - cast(size - 1, pixel)) / cast(span, pixel)


@inline
def centres_from(column: int, lattice: Lattice, zero: float) -> Vector:
    return centre_of(cast(lane_numbers(LOCATIONS), zero) + column, lattice.width, lattice)


@inline
def row_centre(row: int, lattice: Lattice, zero: float) -> tuple[float, float]:
    """Its y and z."""
    layer = row // lattice.height
    return (
        centre_of(cast(row - layer * lattice.height, zero), lattice.height, lattice),
        centre_of(cast(layer, zero), lattice.depth, lattice),
    )


def affine_grid(theta: Array, size: tuple[int, ...], align_corners: bool, grid: Array) -> None:
    out, lattice = grid.transpose(0, 3, 1, 2), lattice_of(size, align_corners)
    work = functools.partial(_fill_tiles, theta, lattice, out, len(size))
    spread(work, 0, len(out) * tiles_in(out), 0.3 * out.size)


@kernel
def _fill_tiles(
    theta: Input, lattice: Lattice, out: Output, dims: Static, start: int, stop: int
) -> None:
    zero = zero_of(theta)
    starts, results = local_array(zero, (dims,)), local_array(zero, (dims, LOCATIONS))
    for number in range(start, stop):
        image, row, first, length = tile_at(number, out.shape[2], out.shape[3])
        y, z = row_centre(row, lattice, zero)
        for axis in range(dims):
            total = peek(theta, (image, axis, dims))
            if dims == 3:
                total = fma(peek(theta, (image, axis, 2)), z, total)
            store(starts, (axis,), fma(peek(theta, (image, axis, 1)), y, total))
        for column in range(first, first + length, LOCATIONS):
            x = centres_from(column, lattice, zero)
            for axis in range(dims):
                total = fma(x, peek(theta, (image, axis, 0)), peek(starts, (axis,)))
                store(results, (axis, 0), total)
            at = start_of(out, (image, row, column, 0), 0)
            write_locations(results, first + length - column, out, at, dims)

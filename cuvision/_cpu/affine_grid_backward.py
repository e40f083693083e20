"""The gradient of `affine_grid`: fixed runs of tiles are summed apart, and then together."""

import functools

import numpy as np

from cuvision._core.dtypes import Array
from cuvision._cpu.affine_grid import Lattice, centres_from, lattice_of, row_centre
from cuvision._cpu.channels import TILE
from cuvision._cpu.grids import read_grid, tile_at, tiles_in
from cuvision._cpu.jit import DenseOutput, Input, Static, kernel
from cuvision._cpu.memory import load, local_array, peek, store, zero_of
from cuvision._cpu.simd import fma, lane_numbers, lane_sum, minimum, splat, where
from cuvision._cpu.taps import LOCATIONS
from cuvision._cpu.threads import spread

_TILES_TO_A_RUN = 256


def affine_grid_backward(grads: Array, size: tuple[int, ...], align_corners: bool) -> Array:
    """From [N, rows, columns, dims] `grads`."""
    dims, tiles = len(size), tiles_in(grads.transpose(0, 3, 1, 2))
    sums = np.zeros((len(grads), -(-tiles // _TILES_TO_A_RUN), dims, dims + 1))
    work = functools.partial(_sum_runs, grads, lattice_of(size, align_corners), tiles, sums, dims)
    spread(work, 0, len(sums) * sums.shape[1], 0.3 * grads.size)
    with np.errstate(all="ignore"):
        return sums.sum(1)


@kernel
def _sum_runs(
    grads: Input,
    lattice: Lattice,
    tiles: int,
    sums: DenseOutput,
    dims: Static,
    start: int,
    stop: int,
) -> None:
    zero = zero_of(grads)
    values = local_array(zero, (3, TILE))
    for item in range(start, stop):
        image, run = divmod(item, sums.shape[1])
        for number in range(run * _TILES_TO_A_RUN, minimum((run + 1) * _TILES_TO_A_RUN, tiles)):
            tile = _, row, first, length = tile_at(
                image * tiles + number, grads.shape[1], grads.shape[2]
            )
            read_grid(grads, tile, 1, values, dims)
            y, z = row_centre(row, lattice, zero)
            for axis in range(dims):
                plain = weighted = splat(zero, LOCATIONS)
                for at in range(0, length, LOCATIONS):
                    grad = load(values, (axis, at), LOCATIONS)
                    if length - at < LOCATIONS:
                        grad = where(lane_numbers(LOCATIONS) < length - at, grad, 0)
                    plain += grad
                    weighted = fma(grad, centres_from(first + at, lattice, zero), weighted)
                total = lane_sum(plain)
                terms = lane_sum(weighted), total * y, total * z if dims == 3 else total, total
                for column in range(dims + 1):
                    entry = image, run, axis, column
                    store(sums, entry, peek(sums, entry) + terms[column])

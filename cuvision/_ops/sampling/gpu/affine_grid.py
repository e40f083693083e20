"""Launches ``affine_grid.cu``: one kernel for the forward, and two for the backward's sums."""

import math
from typing import NamedTuple

from cuvision._core.devices import new_array
from cuvision._core.dtypes import Array
from cuvision._gpu.images import ENOUGH_BLOCKS
from cuvision._gpu.loader import MAX_BLOCKS_YZ, ceil_div, element_strides, load_kernel, type_name
from cuvision._gpu.sources import constant

THREADS = constant("sampling/affine_grid", "THREADS")
_LOCATIONS_PER_THREAD = 4  # a minimum, to amortise each thread's set-up


class GridShape(NamedTuple):
    rows: int
    depth: int
    height: int
    width: int
    align_corners: bool


class Steps(NamedTuple):
    image_step: int
    row_step: int
    column_step: int
    axis_step: int


def _blocks_per_image(batch: int, size: tuple[int, ...]) -> int:
    most = ceil_div(math.prod(size), _LOCATIONS_PER_THREAD * THREADS)
    return min(most, ceil_div(ENOUGH_BLOCKS, batch))


def _launch_over_grid(
    name: str, source: Array, size: tuple[int, ...], align_corners: bool, out: Array
) -> None:
    """Launch the kernel `name` over every location of each image. `source` is its input."""
    depth, height, width = (1, *size)[-3:]
    shape = GridShape(depth * height, depth, height, width, align_corners)
    steps, blocks = Steps(*(*element_strides(source), 0)[:4]), _blocks_per_image(len(source), size)
    launch = load_kernel("sampling/affine_grid", name, REAL=type_name(source.dtype), DIMS=len(size))
    for first in range(0, len(source), MAX_BLOCKS_YZ):
        images = min(len(source) - first, MAX_BLOCKS_YZ)
        launch((blocks, images), (THREADS,), source, steps, shape, first, out)


def affine_grid(theta: Array, size: tuple[int, ...], align_corners: bool, grid: Array) -> None:
    _launch_over_grid("affine_grid", theta, size, align_corners, grid)


def affine_grid_backward(grads: Array, size: tuple[int, ...], align_corners: bool) -> Array:
    """The [N, dims, dims + 1] gradient, from [N, rows, columns, dims] `grads`."""
    batch, dims, blocks = len(grads), len(size), _blocks_per_image(len(grads), size)
    partial = new_array(grads, (batch, blocks, dims, dims + 1), grads.dtype)
    _launch_over_grid("sum_locations", grads, size, align_corners, partial)
    if blocks == 1:
        return partial.reshape(batch, dims, dims + 1)
    gradient = new_array(grads, (batch, dims, dims + 1), grads.dtype)
    launch = load_kernel(
        "sampling/affine_grid", "sum_blocks", REAL=type_name(grads.dtype), DIMS=dims
    )
    launch((batch,), (THREADS,), partial, blocks, gradient)
    return gradient

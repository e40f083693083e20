"""Launches the forward in ``affine_grid.cu``."""

import math
from typing import NamedTuple

from cuvision._core.dtypes import Array
from cuvision._gpu.images import ENOUGH_BLOCKS
from cuvision._gpu.loader import MOST_BLOCKS_YZ, blocks_for, load_kernel, steps_of, type_name
from cuvision._gpu.sources import constant

THREADS = constant("affine_grid", "THREADS")
_LOCATIONS_TO_A_THREAD = 4  # at the least, to pay for its set-up


class Lattice(NamedTuple):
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


def blocks_to_an_image(batch: int, size: tuple[int, ...]) -> int:
    most = blocks_for(math.prod(size), _LOCATIONS_TO_A_THREAD * THREADS)
    return min(most, blocks_for(ENOUGH_BLOCKS, batch))


def walk_lattice(
    name: str, source: Array, size: tuple[int, ...], align_corners: bool, out: Array
) -> None:
    """Launch a kernel that goes through every location of each image."""
    depth, height, width = (1, *size)[-3:]
    lattice = Lattice(depth * height, depth, height, width, align_corners)
    steps, blocks = Steps(*(*steps_of(source), 0)[:4]), blocks_to_an_image(len(source), size)
    launch = load_kernel("affine_grid", name, REAL=type_name(source.dtype), DIMS=len(size))
    for first in range(0, len(source), MOST_BLOCKS_YZ):
        images = min(len(source) - first, MOST_BLOCKS_YZ)
        launch((blocks, images), (THREADS,), source, steps, lattice, first, out)


def affine_grid(theta: Array, size: tuple[int, ...], align_corners: bool, grid: Array) -> None:
    walk_lattice("affine_grid", theta, size, align_corners, grid)

"""The launch side of ``grids.cuh``."""

from collections.abc import Iterator
from typing import NamedTuple

from cuvision._core.dtypes import Array
from cuvision._gpu.images import ENOUGH_BLOCKS, Result, lanes_for, storage_of
from cuvision._gpu.loader import MOST_BLOCKS_YZ, blocks_for, division_magic, steps_of
from cuvision._gpu.sources import constant

_THREADS = constant("grid_sample", "THREADS")


class Locations(NamedTuple):
    count: int  # type: ignore[assignment]
    columns: int
    by_columns: tuple[int, int]


class Grid(NamedTuple):
    image_step: int
    row_step: int
    column_step: int
    axis_step: int
    storage: int
    has_aligned_pairs: bool


def describe_grid(grid: Array) -> Grid:
    """For [N, rows, columns, dims], or for [N, rows, columns]."""
    image_step, row_step, column_step, axis_step = (*steps_of(grid), 0)[:4]
    has_aligned_pairs = (
        axis_step == 1
        and grid.is_aligned(2 * grid.itemsize)
        and (image_step | row_step | column_step) % 2 == 0
    )
    return Grid(image_step, row_step, column_step, axis_step, storage_of(grid), has_aligned_pairs)


def describe_locations(planes: Array, result: Result, grid: Grid) -> Locations:
    """Of [N, C, rows, columns] `planes`, which `result` describes."""
    _, _, rows, columns = planes.shape
    are_joined = all(array.row_step == columns * array.column_step for array in (result, grid))
    return locations_of(1, rows * columns) if are_joined else locations_of(rows, columns)


def locations_of(rows: int, columns: int) -> Locations:
    return Locations(rows * columns, columns, division_magic(columns))


def launches(
    batch: int, locations: int, lanes: int, packs: int = 1
) -> Iterator[tuple[tuple[int, ...], tuple[int, ...], int]]:
    """The grid, block and first image of each launch, where `lanes` threads share a location.

    A kernel that can share out its `packs` of channels in any way gives their number. They then
    go to threads that have no location, and are split among blocks. Each split places the taps
    again, so there are no more than it takes to fill the GPU.
    """
    lanes = max(lanes, lanes_for(packs, max(_THREADS // locations, 1)))
    block, rounds = (lanes, _THREADS // lanes), blocks_for(packs, lanes)
    tiles = blocks_for(locations, block[1])
    splits = blocks_for(rounds, blocks_for(rounds, blocks_for(ENOUGH_BLOCKS, tiles * batch)))
    for first in range(0, batch, MOST_BLOCKS_YZ):
        yield (tiles, splits, min(batch - first, MOST_BLOCKS_YZ)), block, first

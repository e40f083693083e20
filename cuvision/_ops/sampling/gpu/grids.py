"""The launch side of ``grids.cuh``."""

from collections.abc import Iterator
from typing import NamedTuple

from cuvision._core.dtypes import Array, storage_of
from cuvision._gpu.images import ENOUGH_BLOCKS, ArrayLayout, threads_for_items
from cuvision._gpu.loader import MAX_BLOCKS_YZ, ceil_div, division_magic, element_strides
from cuvision._gpu.sources import constant

_THREADS = constant("sampling/grid_sample", "THREADS")


class Locations(NamedTuple):
    count: int  # type: ignore[assignment]
    columns: int
    by_columns: tuple[int, int]


class ResultLayout(NamedTuple):
    result: ArrayLayout
    locations: Locations


class Grid(NamedTuple):
    image_step: int
    row_step: int
    column_step: int
    axis_step: int
    storage: int
    has_aligned_pairs: bool


def describe_grid(grid: Array) -> Grid:
    """Describe a [N, rows, columns, dims] grid, or [N, rows, columns] values such as weights."""
    image_step, row_step, column_step, axis_step = (*element_strides(grid), 0)[:4]
    has_aligned_pairs = (
        axis_step == 1
        and grid.is_aligned(2 * grid.itemsize)
        and (image_step | row_step | column_step) % 2 == 0
    )
    return Grid(image_step, row_step, column_step, axis_step, storage_of(grid), has_aligned_pairs)


def describe_locations(planes: Array, result: ArrayLayout, grid: Grid) -> Locations:
    """The locations of [N, C, rows, columns] `planes`, whose steps are in `result`.

    They count as one row if the rows follow one another in both the planes and the grid.
    """
    _, _, rows, columns = planes.shape
    are_joined = all(array.row_step == columns * array.column_step for array in (result, grid))
    return locations_of(1, rows * columns) if are_joined else locations_of(rows, columns)


def locations_of(rows: int, columns: int) -> Locations:
    return Locations(rows * columns, columns, division_magic(columns))


def launches(
    batch: int, locations: int, lanes: int, packs: int = 1
) -> Iterator[tuple[tuple[int, ...], tuple[int, ...], int]]:
    """The grid, block and first image of each launch, where `lanes` threads share a location.

    Pass `packs`, the number of packs of channels, if the kernel lets any thread take any pack. The
    packs are then spread over threads that would be idle, and split over blocks. Each split places
    the taps again, so there are only as many splits as it takes to fill the GPU.
    """
    lanes = max(lanes, threads_for_items(packs, max(_THREADS // locations, 1)))
    block, rounds = (lanes, _THREADS // lanes), ceil_div(packs, lanes)
    tiles = ceil_div(locations, block[1])
    splits = ceil_div(rounds, ceil_div(rounds, ceil_div(ENOUGH_BLOCKS, tiles * batch)))
    for first in range(0, batch, MAX_BLOCKS_YZ):
        yield (tiles, splits, min(batch - first, MAX_BLOCKS_YZ)), block, first

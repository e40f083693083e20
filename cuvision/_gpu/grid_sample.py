"""Launches ``grid_sample.cu``."""

from typing import NamedTuple

import cupy

from cuvision._core.dtypes import Array, compute_dtype
from cuvision._core.images import result_shape
from cuvision._core.sampling import Sampling
from cuvision._gpu.images import ENOUGH_BLOCKS, describe_images, describe_planes, plan_access
from cuvision._gpu.loader import MOST_BLOCKS_YZ, blocks_for, load_kernel, steps_of, type_name
from cuvision._gpu.taps import describe_axis

_THREADS = 256


class Grid(NamedTuple):
    locations: int
    columns: int
    image_step: int
    row_step: int
    column_step: int
    axis_step: int
    has_aligned_pairs: bool


def grid_sample(images: Array, grid: Array, sampling: Sampling, channels_last: bool) -> Array:
    batch, channels = images.shape[:2]
    _, height, width, _ = grid.shape
    with images.device:
        result = cupy.empty(
            result_shape(batch, channels, height, width, channels_last), images.dtype
        )
        if result.size == 0:
            return result
        if grid.dtype != images.dtype:
            grid = grid.astype(compute_dtype(images.dtype), copy=False)
        access = plan_access([images], channels_last, grid, result)
        record, planes = (
            describe_images(images),
            describe_planes(channels, height * width, channels_last),
        )
        launch = load_kernel(
            "grid_sample", "grid_sample",
            **access.options, TAPS=sampling.taps, GRID=type_name(grid.dtype),
        )  # fmt: skip
        down = describe_axis(record.height, record.row_step, sampling)
        across = describe_axis(record.width, record.column_step, sampling)
        block = (access.lanes, _THREADS // access.lanes)
        tiles = blocks_for(height * width, block[1])
        # Each split places the taps again, so there are no more than it takes to fill the GPU.
        rounds = blocks_for(channels, access.pack * access.lanes)
        splits = blocks_for(rounds, blocks_for(rounds, blocks_for(ENOUGH_BLOCKS, tiles * batch)))
        for first in range(0, batch, MOST_BLOCKS_YZ):
            launch(
                (tiles, splits, min(batch - first, MOST_BLOCKS_YZ)), block,
                images, record, grid, _describe(grid),
                down, across, sampling.padding, first, result, planes,
            )  # fmt: skip
    return result


def _describe(grid: Array) -> Grid:
    _, height, width, _ = grid.shape
    image_step, row_step, column_step, axis_step = steps_of(grid)
    has_aligned_pairs = (
        axis_step == 1
        and grid.data.ptr % (2 * grid.itemsize) == 0
        and (image_step | row_step | column_step) % 2 == 0
    )
    columns = height * width if row_step == width * column_step else width
    return Grid(
        height * width, columns, image_step, row_step, column_step, axis_step, has_aligned_pairs
    )

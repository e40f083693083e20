"""Launches ``grid_sample_backward_input.cu`` and ``grid_sample_backward_grid.cu``."""

from typing import NamedTuple

import cupy

from cuvision._core.dtypes import Array, compute_dtype
from cuvision._core.images import as_planes, shape_of
from cuvision._core.sampling import Sampling
from cuvision._core.tones import Tones
from cuvision._gpu.grids import describe_grid, describe_locations, launches
from cuvision._gpu.images import describe_result, image_options, lanes_for, plan_access
from cuvision._gpu.loader import blocks_for, load_kernel, steps_of, type_name
from cuvision._gpu.resampling import describe_input
from cuvision._gpu.sums import Summing, summed
from cuvision._gpu.taps import describe_axes

_ENOUGH_THREADS = 2**18  # to fill the largest GPUs once


class Target(NamedTuple):
    image_step: int
    channel_step: int
    channels: int


def input_gradient(
    grads: Array,
    images: Array,
    grid: Array,
    sampling: Sampling,
    channels_last: bool,
    deterministic: bool,
) -> Array:
    """From [N, C, rows, columns] `grads`, in the caller's layout. The images are not read."""
    (batch, channels), size = images.shape[:2], images.shape[2:]
    source, points = describe_result(grads, 1), describe_grid(grid)
    locations = describe_locations(grads, source, points)
    lanes = lanes_for(channels) if channels_last else 1

    def add(like: Array, totals: Array, peaks: Array | None, summing: Summing) -> None:
        image_step, channel_step, *steps = steps_of(as_planes(like, channels_last))
        options = image_options(like, False, grads, grid)
        options["DATA"] = type_name(compute_dtype(images.dtype))
        launch = load_kernel(
            "grid_sample_backward_input", "input_gradient",
            **options, TAPS=sampling.taps, DIMS=len(size), EXACT=int(deterministic),
        )  # fmt: skip
        rounds = blocks_for(channels, lanes)
        for blocks, threads, first in launches(batch, locations.count, lanes, rounds):
            launch(
                blocks, threads, grads, source, grid, points, locations, first,
                describe_axes(size, tuple(steps), sampling),
                Target(image_step, channel_step, channels), totals, peaks, summing,
            )  # fmt: skip

    terms = locations.count * sampling.taps ** len(size)
    with grads.device:
        return summed(add, shape_of(images, channels_last), images.dtype, terms, deterministic)


def grid_gradient(
    grads: Array, images: Array, grid: Array, sampling: Sampling, tones: Tones
) -> Array:
    """From [N, C, rows, columns] `grads`, with the grid's shape and the compute type."""
    source, points = describe_result(grads, 1), describe_grid(grid)
    locations = describe_locations(grads, source, points)
    with grads.device:
        gradient = cupy.empty(grid.shape, compute_dtype(images.dtype))
        access = plan_access([images], grads.strides[1] == grads.itemsize, grid, grads)
        # A small grid of many channels gets more lanes, though planes then coalesce less well.
        wanted = blocks_for(_ENOUGH_THREADS, len(grid) * locations.count)
        lanes = max(access.lanes, lanes_for(min(blocks_for(images.shape[1], access.pack), wanted)))
        launch = load_kernel(
            "grid_sample_backward_grid", "grid_gradient",
            **access.options, TAPS=sampling.taps, DIMS=images.ndim - 2,
        )  # fmt: skip
        input = describe_input(images, sampling, tones)
        for blocks, threads, first in launches(len(grid), locations.count, lanes):
            launch(
                blocks, threads, *input, grads, source, locations, first, len(images) // len(grid),
                grid, points, gradient,
            )  # fmt: skip
    return gradient

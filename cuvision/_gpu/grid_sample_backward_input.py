"""Launches ``grid_sample_backward_input.cu``."""

from typing import NamedTuple

from cuvision._core.dtypes import Array
from cuvision._core.images import as_planes, shape_of
from cuvision._core.sampling import Sampling
from cuvision._gpu.grids import describe_grid, describe_locations, launches
from cuvision._gpu.images import describe_result, has_runs, lanes_for, real_options
from cuvision._gpu.loader import load_kernel, steps_of
from cuvision._gpu.sums import Summing, summed
from cuvision._gpu.taps import describe_axes


class Target(NamedTuple):
    image_step: int
    channel_step: int
    channels: int


def grid_sample_backward_input(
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
    # As in `plan_access`, but rounded up: one round of three channels beats two of two.
    most_lanes = 32 if channels_last else 4 if has_runs(grads) else 1
    lanes = lanes_for(2 * channels - 1, most_lanes)

    def add(like: Array, totals: Array, peaks: Array | None, summing: Summing) -> None:
        image_step, channel_step, *steps = steps_of(as_planes(like, channels_last))
        options = real_options(like, images.dtype, grads, grid)
        launch = load_kernel(
            "grid_sample_backward_input", "input_gradient",
            **options, TAPS=sampling.taps, DIMS=len(size), EXACT=int(deterministic),
        )  # fmt: skip
        for blocks, threads, first in launches(batch, locations.count, lanes, channels):
            launch(
                blocks, threads, grads, source, grid, points, locations, first,
                describe_axes(size, tuple(steps), sampling),
                Target(image_step, channel_step, channels), totals, peaks, summing,
            )  # fmt: skip

    terms = locations.count * sampling.taps ** len(size)
    return summed(add, grads, shape_of(images, channels_last), images.dtype, terms, deterministic)

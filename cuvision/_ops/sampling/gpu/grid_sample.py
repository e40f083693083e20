"""Launches ``grid_sample.cu`` and the two ``grid_sample_backward_*.cu``."""

from typing import NamedTuple

from cuvision._core.devices import new_result
from cuvision._core.dtypes import Array, compute_dtype_for
from cuvision._core.images import as_nchw, shape_of
from cuvision._gpu.atomic_sums import FixedPointPass, accumulate_gradient
from cuvision._gpu.images import (
    compute_type_options,
    describe_result,
    has_adjacent_channels,
    plan_access,
    threads_for_items,
)
from cuvision._gpu.loader import ceil_div, element_strides, load_kernel
from cuvision._ops.sampling.gpu.grids import (
    ResultLayout,
    describe_grid,
    describe_locations,
    launches,
)
from cuvision._ops.sampling.gpu.resampling import describe_input, launch_resampling
from cuvision._ops.sampling.gpu.taps import Axes, describe_axes
from cuvision._ops.sampling.modes import Sampling
from cuvision._ops.sampling.pixel_transform import PixelTransform

_ENOUGH_THREADS = 2**18  # to fill the largest GPUs once


class BatchSplit(NamedTuple):
    first_part: int
    parts: int
    images: int


class GradientLayout(NamedTuple):
    image_step: int
    channel_step: int
    channels: int
    axes: Axes


def grid_sample(
    images: Array, grid: Array, sampling: Sampling, transform: PixelTransform, out: Array
) -> None:
    access = plan_access([images], has_adjacent_channels(out), grid, out)
    result, grid_steps = describe_result(out, access.pack), describe_grid(grid)
    launch_resampling(
        "grid_sample",
        {"TAPS": sampling.taps, "DIMS": images.ndim - 2},
        access,
        describe_input(images, sampling, transform),
        (out, ResultLayout(result, describe_locations(out, result, grid_steps))),
        (grid, grid_steps),
    )


def grid_sample_backward_grid(
    grads: Array, images: Array, grid: Array, sampling: Sampling, transform: PixelTransform
) -> Array:
    """The grid's gradient in the compute type, from [N, C, rows, columns] `grads`."""
    grad_steps, grid_steps = describe_result(grads, 1), describe_grid(grid)
    locations = describe_locations(grads, grad_steps, grid_steps)
    grad_layout = ResultLayout(grad_steps, locations)
    access = plan_access([images], has_adjacent_channels(grads), grid, grads)
    # If there are too few locations to fill the GPU, the images that share a grid are split into
    # parts, whose sums are added at the end. If that is not enough, more lanes share a location,
    # though loads from planar images then coalesce less well.
    wanted = ceil_div(_ENOUGH_THREADS, locations.count)
    parts = max(len(grid), min(len(images), ceil_div(wanted, access.lanes)))
    packs = ceil_div(images.shape[1], access.pack)
    lanes = max(access.lanes, threads_for_items(min(packs, ceil_div(wanted, parts))))
    gradient = new_result(grads, (parts, *grid.shape[1:]), compute_dtype_for(images.dtype))
    launch = load_kernel(
        "sampling/grid_sample_backward_grid", "grid_gradient",
        **access.options, TAPS=sampling.taps, DIMS=images.ndim - 2,
    )  # fmt: skip
    input = describe_input(images, sampling, transform)
    for blocks, threads, first in launches(parts, locations.count, lanes):
        split = BatchSplit(first, parts, len(images))
        launch(blocks, threads, *input, grads, grad_layout, split, grid, grid_steps, gradient)
    return gradient if parts == len(grid) else gradient.sum(0)


def grid_sample_backward_input(
    grads: Array,
    images: Array,
    grid: Array,
    sampling: Sampling,
    channels_last: bool,
    deterministic: bool,
) -> Array:
    """The gradient, in the caller's layout.

    `grads` is [N, C, rows, columns]. Only the shape and dtype of `images` are used.
    """
    (batch, channels), size = images.shape[:2], images.shape[2:]
    grad_steps, grid_steps = describe_result(grads, 1), describe_grid(grid)
    locations = describe_locations(grads, grad_steps, grid_steps)
    grad_layout = ResultLayout(grad_steps, locations)
    # As in `plan_access`, but rounded up to a power of two: three channels are faster in one pass
    # of four lanes than in two passes of two.
    most_lanes = 32 if channels_last else 4 if has_adjacent_channels(grads) else 1
    lanes = threads_for_items(2 * channels - 1, most_lanes)

    def add(like: Array, totals: Array, peaks: Array | None, summing: FixedPointPass) -> None:
        image_step, channel_step, *steps = element_strides(as_nchw(like, channels_last))
        axes = describe_axes(size, tuple(steps), sampling)
        target = GradientLayout(image_step, channel_step, channels, axes)
        options = compute_type_options(like, images.dtype, grads, grid)
        launch = load_kernel(
            "sampling/grid_sample_backward_input", "input_gradient",
            **options, TAPS=sampling.taps, DIMS=len(size), EXACT=int(deterministic),
        )  # fmt: skip
        for blocks, threads, first in launches(batch, locations.count, lanes, channels):
            launch(
                blocks, threads, grads, grad_layout, grid, grid_steps, first, target,
                totals, peaks, summing,
            )  # fmt: skip

    terms = locations.count * sampling.taps ** len(size)
    return accumulate_gradient(
        add, grads, shape_of(images, channels_last), images.dtype, terms, deterministic
    )

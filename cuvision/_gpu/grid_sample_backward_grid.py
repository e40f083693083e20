"""Launches ``grid_sample_backward_grid.cu``."""

from cuvision._core.devices import new_result
from cuvision._core.dtypes import Array, compute_dtype
from cuvision._core.sampling import Sampling
from cuvision._core.tones import Tones
from cuvision._gpu.grids import describe_grid, describe_locations, launches
from cuvision._gpu.images import describe_result, has_runs, lanes_for, plan_access
from cuvision._gpu.loader import blocks_for, load_kernel
from cuvision._gpu.resampling import describe_input

_ENOUGH_THREADS = 2**18  # to fill the largest GPUs once


def grid_sample_backward_grid(
    grads: Array, images: Array, grid: Array, sampling: Sampling, tones: Tones
) -> Array:
    """From [N, C, rows, columns] `grads`, with the grid's shape and the compute type."""
    source, points = describe_result(grads, 1), describe_grid(grid)
    locations = describe_locations(grads, source, points)
    access = plan_access([images], has_runs(grads), grid, grads)
    # Where locations are too few to fill the GPU, a shared grid's images are summed in parts.
    # If that is not enough, there are more lanes, though planes then coalesce less well.
    wanted = blocks_for(_ENOUGH_THREADS, locations.count)
    parts = max(len(grid), min(len(images), blocks_for(wanted, access.lanes)))
    packs = blocks_for(images.shape[1], access.pack)
    lanes = max(access.lanes, lanes_for(min(packs, blocks_for(wanted, parts))))
    gradient = new_result(grads, (parts, *grid.shape[1:]), compute_dtype(images.dtype))
    launch = load_kernel(
        "grid_sample_backward_grid", "grid_gradient",
        **access.options, TAPS=sampling.taps, DIMS=images.ndim - 2,
    )  # fmt: skip
    input = describe_input(images, sampling, tones)
    for blocks, threads, first in launches(parts, locations.count, lanes):
        launch(
            blocks, threads, *input, grads, source, locations, first, parts, len(images),
            grid, points, gradient,
        )  # fmt: skip
    return gradient if parts == len(grid) else gradient.sum(0)

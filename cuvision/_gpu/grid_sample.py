"""Launches ``grid_sample.cu``."""

from cuvision._core.dtypes import Array
from cuvision._core.sampling import Sampling
from cuvision._core.tones import Tones
from cuvision._gpu.grids import describe_grid, describe_locations
from cuvision._gpu.images import describe_result, has_runs, plan_access
from cuvision._gpu.resampling import describe_input, launch_resampling


def grid_sample(images: Array, grid: Array, sampling: Sampling, tones: Tones, out: Array) -> None:
    access = plan_access([images], has_runs(out), grid, out)
    result, points = describe_result(out, access.pack), describe_grid(grid)
    launch_resampling(
        "grid_sample",
        {"TAPS": sampling.taps, "DIMS": images.ndim - 2},
        access,
        describe_input(images, sampling, tones),
        (out, result, describe_locations(out, result, points)),
        (grid, points),
    )

"""Launches ``grid_sample.cu``."""

from cuvision._core.dtypes import Array
from cuvision._core.sampling import Sampling
from cuvision._core.tones import Tones
from cuvision._gpu.grids import describe_grid, describe_locations
from cuvision._gpu.images import describe_result, has_runs, plan_access
from cuvision._gpu.loader import Launch
from cuvision._gpu.plans import planned
from cuvision._gpu.resampling import ToneValues, describe_input, describe_tones, plan_resampling


def grid_sample(images: Array, grid: Array, sampling: Sampling, tones: Tones, out: Array) -> None:
    with out.device:
        values, table = describe_tones(tones, images)
        for launch in _plan(images, grid, sampling, values, out):
            launch(images, table, out, grid)


@planned
def _plan(
    images: Array, grid: Array, sampling: Sampling, values: ToneValues | None, out: Array
) -> list[Launch]:
    access = plan_access([images], has_runs(out), grid, out)
    result, points = describe_result(out, access.pack), describe_grid(grid)
    return plan_resampling(
        "grid_sample",
        {"TAPS": sampling.taps, "DIMS": images.ndim - 2},
        access,
        describe_input(images, sampling, values, None),
        (out, result, describe_locations(out, result, points)),
        (grid, points),
    )

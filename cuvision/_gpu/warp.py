"""Launches ``warp.cu``."""

from cuvision._core.dtypes import Array, compute_dtype
from cuvision._core.matrices import Mapping
from cuvision._core.sampling import Sampling
from cuvision._core.tones import Tones
from cuvision._gpu.grids import Locations
from cuvision._gpu.images import describe_result, has_runs, plan_access
from cuvision._gpu.loader import Launch
from cuvision._gpu.matrices import Matrices, describe_matrices
from cuvision._gpu.plans import planned
from cuvision._gpu.resampling import ToneValues, describe_input, describe_tones, plan_resampling


def warp(images: Array, mapping: Mapping, sampling: Sampling, tones: Tones, out: Array) -> None:
    with out.device:
        values, table = describe_tones(tones, images)
        entries, matrices = describe_matrices(mapping, compute_dtype(images.dtype))
        for launch in _plan(images, matrices, sampling, values, out):
            launch(images, table, out, entries)


@planned
def _plan(
    images: Array, matrices: Matrices, sampling: Sampling, values: ToneValues | None, out: Array
) -> list[Launch]:
    _, _, rows, columns = out.shape
    access = plan_access([images], has_runs(out), out)
    return plan_resampling(
        "warp",
        {"TAPS": sampling.taps},
        access,
        describe_input(images, sampling, values, None),
        (out, describe_result(out, access.pack), Locations(rows * columns, columns)),
        (None, matrices),
    )

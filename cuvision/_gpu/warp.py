"""Launches ``warp.cu``."""

from cuvision._core.dtypes import Array, compute_dtype
from cuvision._core.matrices import Mapping
from cuvision._core.sampling import Sampling
from cuvision._core.tones import Tones
from cuvision._gpu.grids import locations_of
from cuvision._gpu.images import describe_result, has_runs, plan_access
from cuvision._gpu.matrices import describe_matrices
from cuvision._gpu.resampling import describe_input, launch_resampling


def warp(images: Array, mapping: Mapping, sampling: Sampling, tones: Tones, out: Array) -> None:
    _, _, rows, columns = out.shape
    access = plan_access([images], has_runs(out), out)
    launch_resampling(
        "warp",
        {"TAPS": sampling.taps},
        access,
        describe_input(images, sampling, tones),
        (out, describe_result(out, access.pack), locations_of(rows, columns)),
        describe_matrices(mapping, compute_dtype(images.dtype), out),
    )

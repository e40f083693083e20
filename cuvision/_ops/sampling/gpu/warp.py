"""Launches ``warp.cu``."""

from cuvision._core.dtypes import Array, compute_dtype_for
from cuvision._core.matrices import MatrixTransform
from cuvision._gpu.images import describe_result, has_adjacent_channels, plan_access
from cuvision._gpu.matrices import describe_matrices
from cuvision._ops.sampling.gpu.grids import ResultLayout, locations_of
from cuvision._ops.sampling.gpu.resampling import describe_input, launch_resampling
from cuvision._ops.sampling.modes import Sampling
from cuvision._ops.sampling.pixel_transform import PixelTransform


def warp(
    images: Array,
    mapping: MatrixTransform,
    sampling: Sampling,
    transform: PixelTransform,
    out: Array,
) -> None:
    _, _, rows, columns = out.shape
    access = plan_access([images], has_adjacent_channels(out), out)
    launch_resampling(
        "warp",
        {"TAPS": sampling.taps},
        access,
        describe_input(images, sampling, transform),
        (out, ResultLayout(describe_result(out, access.pack), locations_of(rows, columns))),
        describe_matrices(mapping, compute_dtype_for(images.dtype), out),
    )

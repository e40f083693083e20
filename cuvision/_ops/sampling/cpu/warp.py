"""Sampling at the coordinates that matrices give."""

from cuvision._core.devices import broadcast_to
from cuvision._core.dtypes import Array, compute_dtype_for
from cuvision._core.matrices import MatrixTransform, prepare_matrices_on_host
from cuvision._ops.sampling.cpu.grids import MATRICES
from cuvision._ops.sampling.cpu.resampling import resample
from cuvision._ops.sampling.modes import Sampling
from cuvision._ops.sampling.pixel_transform import PixelTransform


def warp(
    images: Array,
    mapping: MatrixTransform,
    sampling: Sampling,
    transform: PixelTransform,
    out: Array,
) -> None:
    matrices = prepare_matrices_on_host(mapping, compute_dtype_for(images.dtype))
    matrices = broadcast_to(matrices, (len(out), 9))
    images = broadcast_to(images, (len(out), *images.shape[1:]))
    resample(images, matrices, MATRICES, sampling, transform, out)

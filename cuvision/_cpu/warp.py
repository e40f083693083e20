"""Sampling at the coordinates that matrices give."""

from cuvision._core.devices import broadcast_to
from cuvision._core.dtypes import Array, compute_dtype
from cuvision._core.matrices import Mapping, prepared_on_host
from cuvision._core.sampling import Sampling
from cuvision._core.tones import Tones
from cuvision._cpu.grids import MATRICES
from cuvision._cpu.resampling import resample


def warp(images: Array, mapping: Mapping, sampling: Sampling, tones: Tones, out: Array) -> None:
    matrices = broadcast_to(prepared_on_host(mapping, compute_dtype(images.dtype)), (len(out), 9))
    images = broadcast_to(images, (len(out), *images.shape[1:]))
    resample(images, matrices, MATRICES, sampling, tones, out)

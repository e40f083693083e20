"""Sampling at the coordinates in a grid."""

from cuvision._core.dtypes import Array
from cuvision._core.sampling import Sampling
from cuvision._core.tones import Tones
from cuvision._cpu.grids import GRID, in_long_rows
from cuvision._cpu.resampling import resample


def grid_sample(images: Array, grid: Array, sampling: Sampling, tones: Tones, out: Array) -> None:
    grid, out = in_long_rows(grid, out)
    resample(images, grid, GRID, sampling, tones, out)

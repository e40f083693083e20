"""Sampling at the coordinates in a grid."""

from cuvision._core.dtypes import Array
from cuvision._ops.sampling.cpu.grid_sample_backward_grid import grid_sample_backward_grid
from cuvision._ops.sampling.cpu.grid_sample_backward_input import grid_sample_backward_input
from cuvision._ops.sampling.cpu.grids import GRID, join_short_rows
from cuvision._ops.sampling.cpu.resampling import resample
from cuvision._ops.sampling.modes import Sampling
from cuvision._ops.sampling.pixel_transform import PixelTransform

__all__ = ["grid_sample", "grid_sample_backward_grid", "grid_sample_backward_input"]


def grid_sample(
    images: Array, grid: Array, sampling: Sampling, transform: PixelTransform, out: Array
) -> None:
    grid, out = join_short_rows(grid, out)
    resample(images, grid, GRID, sampling, transform, out)

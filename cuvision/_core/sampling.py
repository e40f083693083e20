"""Interpolation and padding modes. The numbers are repeated in ``raw_kernels/taps.cuh``."""

from typing import NamedTuple

# A mode is known by how many pixels it reads along each axis.
NEAREST, BILINEAR, BICUBIC = 1, 2, 4
MODES = {"bilinear": BILINEAR, "nearest": NEAREST, "bicubic": BICUBIC}

ZEROS, BORDER, REFLECTION = range(3)
PADDINGS = {"zeros": ZEROS, "border": BORDER, "reflection": REFLECTION}


class Sampling(NamedTuple):
    """How a grid's coordinates become weighted pixels."""

    taps: int
    padding: int
    align_corners: bool

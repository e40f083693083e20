"""The launch side of ``taps.cuh``."""

from typing import NamedTuple

from cuvision._core.sampling import BICUBIC, REFLECTION, ZEROS, Sampling


class SampledAxis(NamedTuple):
    size: int
    step: int
    half_span: float
    low: float
    lowest: float
    highest: float
    period: int
    mirror: int


def describe_axis(size: int, step: int, sampling: Sampling) -> SampledAxis:
    span = size - sampling.align_corners
    low = 0.0 if sampling.align_corners else -0.5
    period = max(2 * span, 1)
    if sampling.taps == BICUBIC and sampling.padding == REFLECTION:
        lowest, highest = 0, period
    elif sampling.taps == BICUBIC or sampling.padding == ZEROS:
        # From here on every tap is outside, even once a float32 has rounded the bound.
        lowest, highest = -3, 2 * size + 2
    else:
        lowest, highest = 0, size - 1
    return SampledAxis(size, step, span / 2, low, lowest, highest, period, span + size - 1)

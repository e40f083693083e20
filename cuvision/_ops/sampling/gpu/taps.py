"""The launch side of ``taps.cuh``."""

import functools
from typing import NamedTuple

from cuvision._ops.sampling.modes import Sampling


class Axes(NamedTuple):
    size: tuple[int, ...]
    step: tuple[int, ...]
    scale: tuple[float, ...]
    shift: float
    low: float
    padding: int
    align_corners: bool


@functools.lru_cache(maxsize=64)
def describe_axes(sizes: tuple[int, ...], steps: tuple[int, ...], sampling: Sampling) -> Axes:
    """The axes x, y and z, from the sizes and steps of an array's last two or three axes."""
    sizes, steps = (*sizes[::-1], 1)[:3], (*steps[::-1], 0)[:3]
    _, padding, aligns, normalized = sampling
    if not normalized:
        return Axes(sizes, steps, (1, 1, 1), 0, 0, padding, aligns)
    scales = tuple((size - aligns) / 2 for size in sizes)
    return Axes(sizes, steps, scales, 1, 0 if aligns else -0.5, padding, aligns)

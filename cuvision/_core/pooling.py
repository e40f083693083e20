"""What the poolings' backends are given. Its twin is ``raw_kernels/pooling.cuh``."""

from typing import NamedTuple

from cuvision._core.windows import Window

MAX, MEAN, MAX_WITH_INDICES = range(3)
NO_PIXEL = -1  # the index from a dilated window that steps over the whole image


class Divisor(NamedTuple):
    """A mean divides by `fixed`, or if that is 0, by its taps within a margin of the image."""

    row_margin: int
    column_margin: int
    fixed: int


class Pooling(NamedTuple):
    window: Window
    divisor: Divisor | None  # None takes the maximum

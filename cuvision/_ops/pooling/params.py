"""The records that the pooling backends receive. ``pooling.cuh`` is the CUDA side."""

from typing import NamedTuple

from cuvision._core.windows import Window

POOL_MAX, POOL_MEAN, POOL_MAX_WITH_INDICES = range(3)
NO_PIXEL = -1  # the index for a dilated window whose taps all miss the image


class Divisor(NamedTuple):
    """What a mean divides by: `fixed`, unless that is 0.

    If `fixed` is 0, the divisor is the number of the window's taps that fall on the image or within
    the margins around it. The margins are the padding with `count_include_pad`, and 0 without.
    """

    row_margin: int
    column_margin: int
    fixed: int


class Pooling(NamedTuple):
    window: Window
    divisor: Divisor | None  # None takes the maximum

"""From coordinates to weighted pixels, a vector at a time. Its twin is ``raw_kernels/taps.cuh``."""

from typing import Any

import numpy as np

from cuvision._core.dtypes import Array
from cuvision._core.sampling import BICUBIC, BILINEAR, NEAREST, REFLECTION, ZEROS, Sampling
from cuvision._cpu.jit import inline
from cuvision._cpu.memory import store, zero_of
from cuvision._cpu.simd import (
    Vector,
    cast,
    every,
    floor,
    magnitude,
    maximum,
    minimum,
    round_to_even,
    where,
)

# The offset of a tap that reads nothing. Reversed views have negative offsets, but never an odd
# one: elements are aligned.
OUTSIDE = 1

_CUBIC_A = -0.75


@inline
def place_taps(
    coordinate: Vector,
    pixels: tuple[int, int],
    sampling: Sampling,
    tables: tuple[Array, Array],
    at: tuple[int, int],
    taps: int,
) -> bool:
    """Resolve coordinates in [-1, 1] along an axis of `pixels`: its length and its stride.

    The two `tables`, each [axis, tap, location], get offsets in bytes and weights, from the
    (axis, location) `at` on. The result says that all the taps are clear of the edges.
    """
    size, step = pixels
    offsets, weights = tables
    axis, location = at
    index: Any = zero_of(offsets)
    # -1 and 1 are `span` pixels apart, from `low` on, and reflection is about those two points.
    span = size - sampling.align_corners
    low = 0.0 if sampling.align_corners else -0.5
    position = (coordinate + 1) * (span / 2) + low
    if span == 0:
        position = where(magnitude(coordinate) < np.inf, cast(0, position), coordinate)
    period = maximum(2 * span, 1)

    if sampling.padding == REFLECTION and taps != BICUBIC:
        distance = magnitude(position - low)
        distance = distance - floor(distance / period) * period
        position = minimum(period - distance, distance) + low
    fraction = position - floor(position)
    if sampling.padding == REFLECTION and taps == BICUBIC:
        # Each tap is reflected on its own, so here whole periods are all that can come off.
        position = floor(position)
        position = position - floor(position / period) * period
        lowest, highest = 0, period
    elif sampling.padding == ZEROS or taps == BICUBIC:
        # From here on every tap is outside, even once a float32 has rounded the bound.
        lowest, highest = -3, 2 * size + 2
    else:
        lowest, highest = 0, size - 1

    margin = (taps == BICUBIC) * 1
    if every((position >= margin) & (position < size - 1 - margin)):
        whole = round_to_even(position) if taps == NEAREST else floor(position)
        offset = (cast(whole, index) - margin) * step
        for tap in range(taps):
            store(offsets, (axis, tap, location), offset + tap * step)
            store(weights, (axis, tap, location), _weight(fraction, tap, taps))
        return True

    # Clamping also gives NaN a pixel, so that its NaN weight reaches the result.
    is_nan = position != position
    position = minimum(maximum(where(is_nan, cast(0, position), position), lowest), highest)
    whole = round_to_even(position) if taps == NEAREST else floor(position)
    if sampling.padding != REFLECTION or taps != BICUBIC:
        fraction = position - whole
    first = minimum(cast(whole, index), highest) - margin

    for tap in range(taps):
        pixel = first + tap
        if taps == BICUBIC and sampling.padding != ZEROS:
            if sampling.padding == REFLECTION:
                pixel = where(pixel < 0, pixel + period, pixel)
                pixel = where(pixel >= period, pixel - period, pixel)
                pixel = minimum(pixel, span + size - 1 - pixel)
            pixel = minimum(maximum(pixel, 0), size - 1)
        offset = where((pixel >= 0) & (pixel < size), pixel * step, OUTSIDE)
        store(offsets, (axis, tap, location), offset)
        weight = where(is_nan, cast(np.nan, fraction), _weight(fraction, tap, taps))
        store(weights, (axis, tap, location), weight)
    return False


@inline
def _weight(fraction: Vector, tap: int, taps: int) -> Vector:
    if taps == NEAREST:
        return fraction * 0 + 1
    if taps == BILINEAR:
        return fraction if tap else 1 - fraction
    # How far the tap is from the position; for the outer two, that less one.
    distance = fraction if tap < 2 else 1 - fraction
    if tap == 0 or tap == 3:
        return _CUBIC_A * distance * (1 - distance) * (1 - distance)
    return ((_CUBIC_A + 2) * distance - (_CUBIC_A + 3)) * distance * distance + 1

"""From coordinates to weighted pixels, a vector at a time. Its twin is ``raw_kernels/taps.cuh``.

Axes are numbered as coordinates are: x, y, z.
"""

import functools
from collections.abc import Iterable
from typing import TypeAlias

import numpy as np

from cuvision._core.dtypes import Array
from cuvision._core.sampling import BICUBIC, BILINEAR, NEAREST, REFLECTION, ZEROS, Sampling
from cuvision._cpu.jit import inline
from cuvision._cpu.memory import load, peek, store, zero_of
from cuvision._cpu.simd import (
    Vector,
    cast,
    floor,
    magnitude,
    maximum,
    minimum,
    round_to_even,
    splat,
    where,
)

LOCATIONS = 16  # to a vector

# Offsets and weights, each [axis, tap, location].
Tables: TypeAlias = tuple[Array, Array]
# The offset of a tap that reads nothing. The others count from an axis's lowest address.
OUTSIDE = -1

# The columns of an axis's description. LEAD is the offset of pixel 0, and SPARE how many pixels
# at the end count as the edge, for a kernel whose loads run past the taps.
SIZE, STEP, LEAD, SPARE = range(4)

_CUBIC_A = -0.75


@functools.lru_cache(maxsize=64)
def describe_axes(sizes: tuple[int, ...], strides: tuple[int, ...], spare: int = 0) -> Array:
    """[axis, column], from an array's last axes. Its dtype is wide enough for the offsets."""
    rows: list[tuple[int, ...]] = []
    for size, stride in zip(reversed(sizes), reversed(strides), strict=True):
        step = stride if size > 1 else 0
        rows.append((size, step, max(-step * (size - 1), 0), 0 if rows else spare))
    return np.array(rows, offset_type((size, step) for size, step, *_ in rows))


def offset_type(axes: Iterable[tuple[int, int]]) -> type[np.int32 | np.int64]:
    """Wide enough for the offsets along axes of (size, step), and for two reflections of each."""
    return np.int32 if sum(size * max(abs(step), 4) for size, step in axes) < 2**30 else np.int64


@inline
def lowest_address(axes: Array, dims: int) -> int:
    """Where the offsets count from, in bytes from the first pixel."""
    total = 0
    for axis in range(dims):
        total -= peek(axes, (axis, LEAD))
    return total


@inline
def to_pixels(coordinate: Vector, size: int, sampling: Sampling) -> Vector:
    if not sampling.normalized:
        return coordinate
    # -1 and 1 are `span` pixels apart, and reflection is about those two points.
    span = size - sampling.align_corners
    if span == 0:
        return where(magnitude(coordinate) < np.inf, cast(0, coordinate), coordinate)
    return (coordinate + 1) * (span / 2) + (0.0 if sampling.align_corners else -0.5)


@inline
def _reflected(position: Vector, size: int, sampling: Sampling) -> tuple[Vector, Vector]:
    """The position within the image, and its derivative: 1 or -1."""
    low = 0.0 if sampling.align_corners else -0.5
    period = maximum(2 * (size - sampling.align_corners), 1)
    distance = magnitude(position - low)
    distance = distance - floor(distance / period) * period
    sign = where(position < low, cast(-1, position), 1)
    sign = where(period - distance < distance, 0 - sign, sign)
    return minimum(period - distance, distance) + low, sign


@inline
def _settle(position: Vector, size: int, sampling: Sampling, taps: int) -> tuple[Vector, ...]:
    """A whole pixel that is safe as an index, the fraction past it, and where nothing clamped.

    NaN is kept in the fraction.
    """
    if sampling.padding == REFLECTION and taps == BICUBIC:
        # Each tap is reflected on its own, so here whole periods are all that can come off.
        period = maximum(2 * (size - sampling.align_corners), 1)
        whole = floor(position)
        fraction = position - whole
        whole = whole - floor(whole / period) * period
        return minimum(maximum(whole, 0), period), fraction, fraction == fraction
    lowest, highest = 0, size - 1
    if sampling.padding == ZEROS or taps == BICUBIC:
        # From here on every tap is outside, even once a float32 has rounded the bound.
        lowest, highest = -3, 2 * size + 2
    clamped = minimum(maximum(position, lowest), highest)
    whole = round_to_even(clamped) if taps == NEAREST else floor(clamped)
    fraction = where(position == position, clamped - whole, position)
    return whole, fraction, (position > lowest) & (position < highest)


@inline
def position_of(coordinate: Vector, size: int, sampling: Sampling, taps: int) -> Vector:
    """In pixels, and reflected where that is done before the taps are placed."""
    position = to_pixels(coordinate, size, sampling)
    if sampling.padding == REFLECTION and taps != BICUBIC:
        position, _ = _reflected(position, size, sampling)
    return position


@inline
def is_clear(position: Vector, axes: Array, axis: int, taps: int) -> Vector:
    """Where every tap is clear of the edges."""
    margin = (taps == BICUBIC) * 1
    end = peek(axes, (axis, SIZE)) - 1 - margin - peek(axes, (axis, SPARE))
    return (position >= margin) & (position < end)


@inline
def is_beyond(position: Vector, size: int, taps: int) -> Vector:
    """Where no tap is on a pixel."""
    reach = 2 if taps == BICUBIC else 1
    return (position < -reach) | (position > size - 1 + reach)


@inline
def place_clear_taps(
    position: Vector, axes: Array, weights: Array, at: tuple[int, int], taps: int
) -> Vector:
    """Where `is_clear`: store the weights at (axis, location), and give the first tap's offset."""
    axis, location = at
    whole = round_to_even(position) if taps == NEAREST else floor(position)
    for tap in range(taps):
        fraction = splat(zero_of(weights), LOCATIONS) if taps == NEAREST else position - whole
        store(weights, (axis, tap, location), _weight(fraction, tap, taps))
    step, margin = peek(axes, (axis, STEP)), (taps == BICUBIC) * 1
    return cast(whole, zero_of(axes)) * step + (peek(axes, (axis, LEAD)) - margin * step)


@inline
def place_taps(
    position: Vector,
    axes: Array,
    sampling: Sampling,
    tables: Tables,
    at: tuple[int, int],
    taps: int,
) -> None:
    """Fill the tables from (axis, location) `at` on. NaN gets taps outside, with NaN weights."""
    offsets, weights = tables
    axis, location = at
    size, step, lead = peek(axes, (axis, SIZE)), peek(axes, (axis, STEP)), peek(axes, (axis, LEAD))
    whole, fraction, _ = _settle(position, size, sampling, taps)
    first = cast(whole, zero_of(axes)) - (taps == BICUBIC) * 1
    if sampling.padding != ZEROS and taps != BICUBIC:
        first = minimum(first, size - 1)  # which a float32 may have rounded up
    span = size - sampling.align_corners
    period = maximum(2 * span, 1)
    for tap in range(taps):
        pixel = first + tap
        if taps == BICUBIC and sampling.padding != ZEROS:
            if sampling.padding == REFLECTION:
                pixel = where(pixel < 0, pixel + period, pixel)
                pixel = where(pixel >= period, pixel - period, pixel)
                pixel = minimum(pixel, span + size - 1 - pixel)
            pixel = minimum(maximum(pixel, 0), size - 1)
        is_inside = (pixel >= 0) & (pixel < size) & (fraction == fraction)
        store(offsets, (axis, tap, location), where(is_inside, pixel * step + lead, OUTSIDE))
        store(weights, (axis, tap, location), _weight(fraction, tap, taps))


@inline
def place_slopes(
    coordinate: Vector,
    size: int,
    sampling: Sampling,
    slopes: Array,
    at: tuple[int, int],
    taps: int,
) -> tuple[Vector, Vector]:
    """Store the weights' derivatives by position, and return the position's by the coordinate.

    The second result multiplies every axis's: NaN for NaN, 0 far in the fill, and otherwise 1.
    """
    position = to_pixels(coordinate, size, sampling)
    scale = (size - sampling.align_corners) / 2 if sampling.normalized else 1.0
    rate = splat(cast(scale, coordinate), LOCATIONS)
    if sampling.padding == REFLECTION and taps != BICUBIC:
        position, sign = _reflected(position, size, sampling)
        rate = rate * sign
    _, fraction, is_free = _settle(position, size, sampling, taps)
    for tap in range(taps):
        store(slopes, (at[0], tap, at[1]), _slope(fraction, tap, taps))
    gate = fraction * 0 + 1
    if sampling.padding == ZEROS:
        gate = where(is_beyond(position, size, taps), 0, gate)
    return where(is_free, rate, 0), gate


@inline
def inside_share(tables: Tables, location: int, dims: int, taps: int) -> Vector:
    """How much of the weight falls on pixels: exactly 1 or 0 where all or none of it does."""
    offsets, weights = tables
    zero = splat(zero_of(weights), LOCATIONS)
    share = zero + 1
    for axis in range(dims):
        lost, any_inside = zero, zero != 0
        for tap in range(taps):
            is_inside = load(offsets, (axis, tap, location), LOCATIONS) != OUTSIDE
            lost += where(is_inside, 0, load(weights, (axis, tap, location), LOCATIONS))
            any_inside = any_inside | is_inside
        share = share * where(any_inside, 1 - lost, lost * 0)
    return share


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


@inline
def _slope(fraction: Vector, tap: int, taps: int) -> Vector:
    """The derivative of `_weight`."""
    if taps == BILINEAR:
        return splat(cast(1 if tap else -1, fraction), LOCATIONS)
    distance, sign = (fraction, 1) if tap < 2 else (1 - fraction, -1)
    if tap == 0 or tap == 3:
        return (1 - distance) * (1 - 3 * distance) * (sign * _CUBIC_A)
    return (3 * (_CUBIC_A + 2) * distance - 2 * (_CUBIC_A + 3)) * distance * sign

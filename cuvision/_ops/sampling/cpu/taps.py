"""From coordinates to weighted pixels (taps), a vector of locations at a time.

``taps.cuh`` does the same arithmetic on a GPU. Axes are numbered as coordinates are: x, y, z.
"""

import functools
from collections.abc import Iterable
from typing import TypeAlias

import numpy as np

from cuvision._core.dtypes import Array
from cuvision._cpu.jit import inline
from cuvision._cpu.simd.memory import load, load_scalar, store, zero_of
from cuvision._cpu.simd.vectors import (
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
from cuvision._ops.sampling.modes import BICUBIC, BILINEAR, NEAREST, REFLECTION, ZEROS, Sampling

LOCATIONS = 16  # lanes in a vector of locations

# The taps' offsets and their weights, each [axis, tap, location].
TapTables: TypeAlias = tuple[Array, Array]
# The offset of a tap outside the image. Other offsets count from the axis's lowest address, so
# they are never negative, even with a negative step.
OUTSIDE = -1

# The columns of `describe_axes`. `BASE` is the offset of pixel 0. `OVERREAD` is how many pixels a
# kernel's loads may read past the last tap. The interior shrinks by that many pixels.
SIZE, STEP, BASE, OVERREAD = range(4)

_CUBIC_A = -0.75


@functools.lru_cache(maxsize=64)
def describe_axes(sizes: tuple[int, ...], strides: tuple[int, ...], overread: int = 0) -> Array:
    """A row of (SIZE, STEP, BASE, OVERREAD) for x, y and z, from an array's last axes.

    Only x gets the `overread`. The dtype is wide enough for any offset.
    """
    rows: list[tuple[int, ...]] = []
    for size, stride in zip(reversed(sizes), reversed(strides), strict=True):
        step = stride if size > 1 else 0
        rows.append((size, step, max(-step * (size - 1), 0), 0 if rows else overread))
    return np.array(rows, offset_type((size, step) for size, step, *_ in rows))


def offset_type(axes: Iterable[tuple[int, int]]) -> type[np.int32 | np.int64]:
    """An int type that fits any offset along (size, step) `axes`, and two reflection periods."""
    return np.int32 if sum(size * max(abs(step), 4) for size, step in axes) < 2**30 else np.int64


@inline
def lowest_address(axes: Array, dims: int) -> int:
    """The address that offsets count from, in bytes from the first pixel: 0 or negative."""
    total = 0
    for axis in range(dims):
        total -= load_scalar(axes, (axis, BASE))
    return total


@inline
def to_pixels(coordinate: Vector, size: int, sampling: Sampling) -> Vector:
    """A coordinate as a position in pixels, along an axis of `size` pixels."""
    if not sampling.normalized:
        return coordinate
    # -1 and 1 are `span` pixels apart, and reflection is about those two points.
    span = size - sampling.align_corners
    if span == 0:
        return where(magnitude(coordinate) < np.inf, cast(0, coordinate), coordinate)
    return (coordinate + 1) * (span / 2) + (0.0 if sampling.align_corners else -0.5)


@inline
def _reflected(position: Vector, size: int, sampling: Sampling) -> tuple[Vector, Vector]:
    """The position reflected into the image, and the reflection's derivative: 1 or -1."""
    low = 0.0 if sampling.align_corners else -0.5
    period = maximum(2 * (size - sampling.align_corners), 1)
    distance = magnitude(position - low)
    distance = distance - floor(distance / period) * period
    sign = where(position < low, cast(-1, position), 1)
    sign = where(period - distance < distance, 0 - sign, sign)
    return minimum(period - distance, distance) + low, sign


@inline
def _split_position(
    position: Vector, size: int, sampling: Sampling, taps: int
) -> tuple[Vector, ...]:
    """Split a position into (whole pixel, fraction, whether it was left unclamped).

    The whole pixel is clamped, so it is safe to convert to an integer. NaN stays in the fraction.
    """
    if sampling.padding == REFLECTION and taps == BICUBIC:
        # Bicubic taps are reflected one by one later, so only whole periods are removed here.
        period = maximum(2 * (size - sampling.align_corners), 1)
        whole = floor(position)
        fraction = position - whole
        whole = whole - floor(whole / period) * period
        return minimum(maximum(whole, 0), period), fraction, fraction == fraction
    lowest, highest = 0, size - 1
    if sampling.padding == ZEROS or taps == BICUBIC:
        # Past these bounds every tap is outside, even after float32 has rounded them.
        lowest, highest = -3, 2 * size + 2
    clamped = minimum(maximum(position, lowest), highest)
    whole = round_to_even(clamped) if taps == NEAREST else floor(clamped)
    fraction = where(position == position, clamped - whole, position)
    return whole, fraction, (position > lowest) & (position < highest)


@inline
def position_of(coordinate: Vector, size: int, sampling: Sampling, taps: int) -> Vector:
    """A coordinate in pixels, reflected if the padding says so. Bicubic is reflected later."""
    position = to_pixels(coordinate, size, sampling)
    if sampling.padding == REFLECTION and taps != BICUBIC:
        position, _ = _reflected(position, size, sampling)
    return position


@inline
def is_interior(position: Vector, axes: Array, axis: int, taps: int) -> Vector:
    """The lanes whose taps, and any overread past them, are all inside the image."""
    margin = (taps == BICUBIC) * 1
    end = load_scalar(axes, (axis, SIZE)) - 1 - margin - load_scalar(axes, (axis, OVERREAD))
    return (position >= margin) & (position < end)


@inline
def all_taps_outside(position: Vector, size: int, taps: int) -> Vector:
    """The lanes whose taps are all outside the image."""
    reach = 2 if taps == BICUBIC else 1
    return (position < -reach) | (position > size - 1 + reach)


@inline
def place_interior_taps(
    position: Vector, axes: Array, weights: Array, at: tuple[int, int], taps: int
) -> Vector:
    """Store the weights of interior positions, and return the first tap's offset.

    `at` is the (axis, first location) in `weights`.
    """
    axis, location = at
    whole = round_to_even(position) if taps == NEAREST else floor(position)
    for tap in range(taps):
        fraction = splat(zero_of(weights), LOCATIONS) if taps == NEAREST else position - whole
        store(weights, (axis, tap, location), _weight(fraction, tap, taps))
    step, margin = load_scalar(axes, (axis, STEP)), (taps == BICUBIC) * 1
    return cast(whole, zero_of(axes)) * step + (load_scalar(axes, (axis, BASE)) - margin * step)


@inline
def place_taps(
    position: Vector,
    axes: Array,
    sampling: Sampling,
    tables: TapTables,
    at: tuple[int, int],
    taps: int,
) -> None:
    """Store the taps' offsets and weights, with the padding applied. Positions may be anywhere.

    `at` is the (axis, first location) in the tables. The taps of a NaN position are marked
    `OUTSIDE`, and get NaN weights.
    """
    offsets, weights = tables
    axis, location = at
    size, step = load_scalar(axes, (axis, SIZE)), load_scalar(axes, (axis, STEP))
    base = load_scalar(axes, (axis, BASE))
    whole, fraction, _ = _split_position(position, size, sampling, taps)
    first = cast(whole, zero_of(axes)) - (taps == BICUBIC) * 1
    if sampling.padding != ZEROS and taps != BICUBIC:
        first = minimum(first, size - 1)  # float32 may have rounded the bound up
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
        store(offsets, (axis, tap, location), where(is_inside, pixel * step + base, OUTSIDE))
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
    """Store d(weight)/d(position) for each tap in `slopes`, and return (rate, gate).

    The rate is d(position)/d(coordinate). The gate multiplies the derivatives along every axis: it
    is NaN for a NaN position, 0 where all taps are in the fill, and otherwise 1.
    """
    position = to_pixels(coordinate, size, sampling)
    scale = (size - sampling.align_corners) / 2 if sampling.normalized else 1.0
    rate = splat(cast(scale, coordinate), LOCATIONS)
    if sampling.padding == REFLECTION and taps != BICUBIC:
        position, sign = _reflected(position, size, sampling)
        rate = rate * sign
    _, fraction, is_unclamped = _split_position(position, size, sampling, taps)
    for tap in range(taps):
        store(slopes, (at[0], tap, at[1]), _slope(fraction, tap, taps))
    gate = fraction * 0 + 1
    if sampling.padding == ZEROS:
        gate = where(all_taps_outside(position, size, taps), 0, gate)
    return where(is_unclamped, rate, 0), gate


@inline
def inside_weight(tables: TapTables, location: int, dims: int, taps: int) -> Vector:
    """The total weight of the taps inside the image: exactly 1 if all are, and 0 if none is."""
    offsets, weights = tables
    zero = splat(zero_of(weights), LOCATIONS)
    inside = zero + 1
    for axis in range(dims):
        outside, any_inside = zero, zero != 0
        for tap in range(taps):
            is_inside = load(offsets, (axis, tap, location), LOCATIONS) != OUTSIDE
            outside += where(is_inside, 0, load(weights, (axis, tap, location), LOCATIONS))
            any_inside = any_inside | is_inside
        inside = inside * where(any_inside, 1 - outside, outside * 0)
    return inside


@inline
def _weight(fraction: Vector, tap: int, taps: int) -> Vector:
    if taps == NEAREST:
        return fraction * 0 + 1
    if taps == BILINEAR:
        return fraction if tap else 1 - fraction
    # The tap's distance from the position, minus 1 for the two outer taps.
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

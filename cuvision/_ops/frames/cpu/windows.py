"""Which pixels each pixel of a result reads along one axis, and with what weights.

``windows.cuh`` does the same arithmetic on a GPU. Positions are float64, since a float32 is off by
a thousandth of a pixel in a large photograph.
"""

import math
from typing import TypeAlias

import numpy as np

from cuvision._core.dtypes import Array
from cuvision._cpu.jit import inline
from cuvision._cpu.simd.memory import TRANSPOSE_SIDE, load, store, zero_of
from cuvision._cpu.simd.vectors import (
    Vector,
    cast,
    ceil,
    floor,
    fma,
    lane_max,
    lane_numbers,
    magnitude,
    mask_bits,
    maximum,
    minimum,
    splat,
    where,
)
from cuvision._ops.frames.filters import (
    BOX,
    EDGE_SLACK,
    LANCZOS,
    MAX_STRETCH,
    NEAREST,
    SHARP_CUBIC,
    TRIANGLE,
    Filter,
)

LANES = TRANSPOSE_SIDE

# (box start, box extent, padding before the resized box, resized length, image length).
Axis: TypeAlias = tuple[float, float, int, int, int]
# (first tap, tap count, the first tap's position in the filter, the spacing of the taps there). The
# count is 0 for a pixel that gets the fill.
Windows: TypeAlias = tuple[Vector, Vector, Vector, float]

# The Taylor series of sin(a) / a in x², for a = πx / 3, highest term first.
_SINC = tuple((-(math.pi**2) / 9) ** n / math.factorial(2 * n + 1) for n in range(13, -1, -1))


@inline
def axis_of(low: float, high: float, margin: int, outputs: int, length: int) -> Axis:
    """An empty, inverted or non-finite box gets a start of NaN, which puts every pixel outside."""
    extent = high - low
    is_valid = 0 < extent < np.inf
    return low if is_valid else np.nan, extent if is_valid else 1.0, margin, outputs, length


@inline
def find_windows(axis: Axis, filter: Filter, pixels: Vector) -> Windows:
    """For each index in `pixels` along an axis of the result, the source pixels that it reads."""
    start, extent, margin, outputs, length = axis
    index, scale = cast(pixels - margin, extent), extent / outputs
    # Multiply before dividing, so that a representable centre is exact, as "nearest" needs.
    centre = (index * 2 + 1) * extent / (2 * outputs) + start
    is_inside = (index >= 0) & (index < outputs) & (centre >= 0) & (centre < length)
    centre = where(is_inside, centre, 0)
    stretch = scale if filter.shape == BOX or (filter.widens and scale > 1) else 1.0
    stretch = minimum(maximum(stretch, 1 / MAX_STRETCH), MAX_STRETCH)
    support = filter.radius * stretch + (0.5 if filter.shape == BOX else 0.0)
    reach = support - (centre + (abs(start) + support)) * EDGE_SLACK
    first = minimum(maximum(floor(centre - reach - 0.5) + 1, 0), floor(centre))
    count = maximum(minimum(ceil(centre + reach - 0.5), length) - first, 1)
    # An unstretched filter centred on a pixel needs only that tap, which copies it exactly.
    is_single = centre - floor(centre) == (0.5 if stretch == 1 else -1.0)
    is_single = is_single | (centre >= (0.0 if filter.shape == NEAREST else np.inf))
    first, count = where(is_single, floor(centre), first), where(is_single, 1, count)
    # A box filter is evaluated at the taps' right edges, and the others at their centres.
    origin = (first + (1.0 if filter.shape == BOX else 0.5) - centre) / stretch
    return first, where(is_inside, count, 0), origin, 1 / stretch


@inline
def _cubic(x: Vector, a: float) -> Vector:
    x = minimum(magnitude(x), 2)
    return where(x < 1, fma(fma(x, a + 2, -a - 3), x * x, 1), (x - 1) * (x - 2) * (x - 2) * a)


@inline
def _lanczos(x: Vector) -> Vector:
    """sinc(x) sinc(x / 3), up to a factor. With t = sin(πx / 3), sin(πx) is t (3 - 4t²)."""
    square, sinc = x * x, x * 0
    for term in _SINC:
        sinc = fma(sinc, square, term)
    sinc = sinc * sinc
    return sinc * fma(sinc * square, -4 * math.pi * math.pi / 9, 3)


@inline
def tap_weights(shape: int, origin: Vector, step: float, tap: Vector, count: Vector) -> Vector:
    """The weights, not yet normalised, of the taps numbered `tap` in windows of `count`."""
    x = fma(tap, step, origin)
    if shape == BOX:
        weight = minimum(x, 0.5) - maximum(fma(tap - 1, step, origin), -0.5)
    elif shape == TRIANGLE:
        weight = 1 - magnitude(x)
    elif shape == LANCZOS:
        weight = _lanczos(x)
    else:
        weight = _cubic(x, -0.75 if shape == SHARP_CUBIC else -0.5)
        if shape == SHARP_CUBIC and mask_bits(count < 4):
            for beyond in range(1, 3):  # an edge's pixel also stands for the taps beyond it
                weight += where(tap == 0, _cubic(x - beyond, -0.75), 0)
                weight += where(tap == count - 1, _cubic(x + beyond, -0.75), 0)
    return where(tap < count, where(count == 1, 1, weight), 0)


@inline
def place_windows(
    axis: Axis, filter: Filter, pixel: int, bounds: Array, at: int, weights: Array, row: int
) -> None:
    """Store the windows of `LANES` pixels, from `pixel` on.

    First taps and counts go to ``bounds[:, at:]``, and tap t's weights to ``weights[row + t]``.
    """
    first, count, origin, step = find_windows(axis, filter, lane_numbers(LANES) + pixel)
    store(bounds, (0, at), cast(first, zero_of(bounds)))
    store(bounds, (1, at), cast(count, zero_of(bounds)))
    zero, taps = zero_of(weights), int(lane_max(count))
    total, counts, origins = splat(0.0, LANES), cast(count, zero), cast(origin, zero)
    for tap in range(taps):
        weight = tap_weights(filter.shape, origins, step, splat(cast(tap, zero), LANES), counts)
        store(weights, (row + tap, 0), weight)
        total += cast(weight, total)
    factor = cast(1 / maximum(total, 1e-300), zero)
    for tap in range(taps):
        store(weights, (row + tap, 0), load(weights, (row + tap, 0), LANES) * factor)

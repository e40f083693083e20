"""Where a rotated region's samples fall. The twin of ``raw_kernels/footprints.cuh``."""

from typing import Any

import numpy as np

from cuvision._core.dtypes import Array
from cuvision._core.regions import Bins
from cuvision._cpu.functions import cos_sin, within_a_turn
from cuvision._cpu.jit import inline
from cuvision._cpu.memory import peek, store
from cuvision._cpu.roi_taps import Axes, Taps, sample_spacing
from cuvision._cpu.simd import cast, ceil, floor, least, magnitude, maximum, minimum, splat

# Columns of the table of weights. Row 0 is for y and the height, row 1 for x and the width.
_CENTRE, _TURN, _ORIGIN, _BIN_LENGTH, _SAMPLES = range(5)
_HALF = np.float32(0.5)


@inline
def place_frame(table: Array, region: int, scale: Any, bins: Bins, axes: Axes, taps: Taps) -> None:
    """Note a region's own frame where upright regions have their taps' weights."""
    _, frame = taps
    cos, sin = cos_sin(within_a_turn(splat(peek(table, (region, 5)), 4)), 0)
    for axis in range(2):
        length = peek(table, (region, 4 - axis)) * scale
        bin_length, samples = sample_spacing(length, bins.columns if axis else bins.rows, bins)
        store(frame, (axis, _CENTRE), peek(table, (region, 2 - axis)) * scale - _HALF)
        store(frame, (axis, _TURN), least(cos) if axis else least(sin))
        store(frame, (axis, _ORIGIN), -length * _HALF)
        store(frame, (axis, _BIN_LENGTH), bin_length)
        store(frame, (axis, _SAMPLES), samples)


@inline
def samples_near(
    frame: Array, axis: int, index: int, window: tuple[int, int, int]
) -> tuple[Any, Any, Any, int]:
    """Along one of the region's axes, the samples of a bin that may touch a `window` of pixels.

    That is its top, bottom and width. Return the first's position, their spacing, each one's share
    of the bin, and their number.
    """
    bin_length, samples = peek(frame, (axis, _BIN_LENGTH)), peek(frame, (axis, _SAMPLES))
    start = peek(frame, (axis, _ORIGIN)) + cast(index, samples) * bin_length
    spacing, skipped, visited = bin_length / samples, cast(0, samples), samples
    if samples > 4 and spacing > 0:
        top, bottom, width = window
        sin, cos = peek(frame, (0, _TURN)), peek(frame, (1, _TURN))
        per_x, per_y = (cos, -sin) if axis else (sin, cos)
        middle = (cast(width - 1, cos) * _HALF - peek(frame, (1, _CENTRE))) * per_x
        middle += (cast(top + bottom - 1, cos) * _HALF - peek(frame, (0, _CENTRE))) * per_y
        reach = cast(width + 3, cos) * magnitude(per_x) + cast(bottom - top + 3, cos) * magnitude(
            per_y
        )
        skipped = maximum(floor((middle - reach * _HALF - start) / spacing), 0)
        end = minimum(ceil((middle + reach * _HALF - start) / spacing), samples)
        visited = minimum(maximum(end - skipped, 0), reach / spacing + cast(2, cos))
    if not magnitude(spacing) < np.inf:
        visited = cast(0, samples)
    first = start + (skipped + _HALF) * spacing
    return first, spacing, cast(1, samples) / samples, int(maximum(visited, 0))


@inline
def position_of(frame: Array, down: Any, across: Any) -> tuple[Any, Any]:
    """The (y, x) in the image of a point in the region's frame."""
    sin, cos = peek(frame, (0, _TURN)), peek(frame, (1, _TURN))
    y = down * cos - across * sin + peek(frame, (0, _CENTRE))
    return y, down * sin + across * cos + peek(frame, (1, _CENTRE))


@inline
def pixels_around(position: Any, size: int) -> tuple[int, int, Any]:
    """For a position in [-1, size]: the pixel before it, the one after, and the latter's weight."""
    position = maximum(position, 0)
    pixel = minimum(int(position), size - 1)
    if pixel == size - 1:
        return pixel, pixel, cast(0, position)
    return pixel, pixel + 1, position - cast(pixel, position)

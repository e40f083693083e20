"""Where a rotated region's samples fall. The twin of ``raw_kernels/footprints.cuh``."""

from typing import Any, TypeAlias

import numpy as np

from cuvision._core.dtypes import Array
from cuvision._core.regions import Bins
from cuvision._cpu.functions import cos_sin, within_a_turn
from cuvision._cpu.jit import inline
from cuvision._cpu.memory import peek, store
from cuvision._cpu.roi_taps import Axes, Taps, sample_spacing
from cuvision._cpu.simd import cast, ceil, floor, least, magnitude, maximum, minimum, splat

# Samples along one of a bin's axes: its start, their spacing, and how many to skip and to visit.
Run: TypeAlias = tuple[Any, Any, Any, int]

# Columns of the table of weights. Row 0 is for y and the height, row 1 for x and the width.
_CENTRE, _TURN, _ORIGIN, _BIN_LENGTH, _SAMPLES, _SPACING = range(6)
_FEW = 4  # samples along an axis, which are not worth narrowing down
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
        store(frame, (axis, _SPACING), bin_length / samples)


@inline
def sample_rows(frame: Array, index: int, height: int, width: int) -> Run:
    """The rows of samples, in a row of bins, that may touch the image."""
    sin, cos = peek(frame, (0, _TURN)), peek(frame, (1, _TURN))
    middle = (cast(width - 1, cos) * _HALF - peek(frame, (1, _CENTRE))) * sin
    middle += (cast(height - 1, cos) * _HALF - peek(frame, (0, _CENTRE))) * cos
    reach = cast(width + 3, cos) * magnitude(sin) + cast(height + 3, cos) * magnitude(cos)
    return _samples_between(
        frame, 0, index, middle - reach * _HALF, middle + reach * _HALF, height + width
    )


@inline
def sample_columns(frame: Array, index: int, down: Any, height: int, width: int) -> Run:
    """The samples, in a column of bins, that may touch the image on the row at `down`."""
    low, high = cast(-np.inf, down), cast(np.inf, down)
    if peek(frame, (1, _SAMPLES)) > _FEW:
        starts = position_of(frame, down, cast(0, down))
        slopes = -peek(frame, (0, _TURN)), peek(frame, (1, _TURN))
        for axis, size in enumerate((height, width)):
            one = (cast(-2, down) - starts[axis]) / slopes[axis]
            other = (cast(size + 1, down) - starts[axis]) / slopes[axis]
            low, high = maximum(minimum(one, other), low), minimum(maximum(one, other), high)
    return _samples_between(frame, 1, index, low, high, height + width)


@inline
def _samples_between(frame: Array, axis: int, index: int, low: Any, high: Any, longest: int) -> Run:
    samples, spacing = peek(frame, (axis, _SAMPLES)), peek(frame, (axis, _SPACING))
    start = peek(frame, (axis, _ORIGIN)) + cast(index, samples) * peek(frame, (axis, _BIN_LENGTH))
    skipped, visited = cast(0, samples), samples
    if samples > _FEW and spacing > 0:
        skipped = maximum(floor((low - start) / spacing), 0)
        end = minimum(ceil((high - start) / spacing), samples)
        # Far from the origin the two ends are too coarse to bound it, but the image still does.
        visited = minimum(
            maximum(end - skipped, 0), cast(longest + 8, low) / spacing + cast(2, low)
        )
    count = int(maximum(visited, 0)) if magnitude(spacing) < np.inf else 0
    return start, spacing, skipped, count


@inline
def sample_at(run: Run, sample: int) -> Any:
    start, spacing, skipped, _ = run
    return start + (skipped + cast(sample, start) + _HALF) * spacing


@inline
def shares_of(frame: Array) -> tuple[Any, Any]:
    """What a row of samples counts for in its bin, and a sample in its row."""
    one = cast(1, peek(frame, (0, _SAMPLES)))
    return one / peek(frame, (0, _SAMPLES)), one / peek(frame, (1, _SAMPLES))


@inline
def part_between(frame: Array, down: Any, columns: Run, low: int, high: int) -> range:
    """Those of a row's samples whose y may be from `low` to `high`."""
    _, spacing, _, count = columns
    if count <= _FEW:
        return range(count)
    across = sample_at(columns, 0)
    start = position_of(frame, down, across)[0]
    rise = -float(peek(frame, (0, _TURN))) * spacing
    slack = 1 + 1e-6 * (
        abs(down) + abs(across) + abs(peek(frame, (0, _CENTRE))) + count * abs(spacing)
    )
    one, other = (low - slack - start) / rise, (high + slack - start) / rise
    first, last = minimum(one, other), maximum(one, other) + 1
    return range(int(minimum(maximum(first, 0), count)), int(maximum(minimum(last, count), 0)))


@inline
def position_of(frame: Array, down: Any, across: Any) -> tuple[Any, Any]:
    """The (y, x) in the image of a point in the region's frame."""
    sin, cos = peek(frame, (0, _TURN)), peek(frame, (1, _TURN))
    y = down * cos - across * sin + peek(frame, (0, _CENTRE))
    return y, down * sin + across * cos + peek(frame, (1, _CENTRE))

"""Where a rotated region's samples fall, with the arithmetic of ``bin_pixels.cuh``.

A region's frame has its origin at the region's centre, and its axes along the region's sides.
"""

from typing import Any, TypeAlias

import numpy as np

from cuvision._core.dtypes import Array
from cuvision._cpu.jit import inline
from cuvision._cpu.simd.math import cos_sin, wrap_degrees
from cuvision._cpu.simd.memory import load_scalar, store
from cuvision._cpu.simd.vectors import (
    cast,
    ceil,
    floor,
    lane_min,
    magnitude,
    maximum,
    minimum,
    splat,
)
from cuvision._ops.regions.cpu.roi_taps import Axes, BinTaps, bin_length_and_samples
from cuvision._ops.regions.params import Bins

# The samples along one axis of a bin: (bin start, spacing, samples to skip, samples to visit).
SampleRange: TypeAlias = tuple[Any, Any, Any, int]

# The columns of the `frame` table. Row 0 is for y and the height, and row 1 for x and the width.
# `_SIN_COS` is the angle's sine in row 0, and its cosine in row 1.
_CENTRE, _SIN_COS, _ORIGIN, _BIN_LENGTH, _SAMPLES, _SPACING = range(6)
_FEW_SAMPLES = 4  # up to this many samples along an axis, clipping to the image does not pay
_HALF = np.float32(0.5)


@inline
def place_frame(
    table: Array, region: int, scale: Any, bins: Bins, axes: Axes, taps: BinTaps
) -> None:
    """Store a rotated region's frame in `taps.weights`, which is otherwise unused here."""
    _, frame = taps
    cos, sin = cos_sin(wrap_degrees(splat(load_scalar(table, (region, 5)), 4)), 0)
    for axis in range(2):
        length = load_scalar(table, (region, 4 - axis)) * scale
        bin_length, samples = bin_length_and_samples(
            length, bins.columns if axis else bins.rows, bins
        )
        store(frame, (axis, _CENTRE), load_scalar(table, (region, 2 - axis)) * scale - _HALF)
        store(frame, (axis, _SIN_COS), lane_min(cos) if axis else lane_min(sin))
        store(frame, (axis, _ORIGIN), -length * _HALF)
        store(frame, (axis, _BIN_LENGTH), bin_length)
        store(frame, (axis, _SAMPLES), samples)
        store(frame, (axis, _SPACING), bin_length / samples)


@inline
def sample_rows(frame: Array, index: int, height: int, width: int) -> SampleRange:
    """The rows of samples in bin row `index` that may touch the image."""
    sin, cos = load_scalar(frame, (0, _SIN_COS)), load_scalar(frame, (1, _SIN_COS))
    middle = (cast(width - 1, cos) * _HALF - load_scalar(frame, (1, _CENTRE))) * sin
    middle += (cast(height - 1, cos) * _HALF - load_scalar(frame, (0, _CENTRE))) * cos
    reach = cast(width + 3, cos) * magnitude(sin) + cast(height + 3, cos) * magnitude(cos)
    return _samples_between(
        frame, 0, index, middle - reach * _HALF, middle + reach * _HALF, height + width
    )


@inline
def sample_columns(frame: Array, index: int, frame_y: Any, height: int, width: int) -> SampleRange:
    """The samples in bin column `index` that may touch the image, on the row at `frame_y`."""
    low, high = cast(-np.inf, frame_y), cast(np.inf, frame_y)
    if load_scalar(frame, (1, _SAMPLES)) > _FEW_SAMPLES:
        starts = image_position(frame, frame_y, cast(0, frame_y))
        slopes = -load_scalar(frame, (0, _SIN_COS)), load_scalar(frame, (1, _SIN_COS))
        for axis, size in enumerate((height, width)):
            one = (cast(-2, frame_y) - starts[axis]) / slopes[axis]
            other = (cast(size + 1, frame_y) - starts[axis]) / slopes[axis]
            low, high = maximum(minimum(one, other), low), minimum(maximum(one, other), high)
    return _samples_between(frame, 1, index, low, high, height + width)


@inline
def _samples_between(
    frame: Array, axis: int, index: int, low: Any, high: Any, longest: int
) -> SampleRange:
    """The samples of bin `index` that may lie in [low, high], along one axis of the frame.

    `longest` bounds the length of any line through the image.
    """
    samples, spacing = load_scalar(frame, (axis, _SAMPLES)), load_scalar(frame, (axis, _SPACING))
    origin = load_scalar(frame, (axis, _ORIGIN))
    start = origin + cast(index, samples) * load_scalar(frame, (axis, _BIN_LENGTH))
    skipped, visited = cast(0, samples), samples
    if samples > _FEW_SAMPLES and spacing > 0:
        skipped = maximum(floor((low - start) / spacing), 0)
        end = minimum(ceil((high - start) / spacing), samples)
        # Far from the origin, rounding can inflate end - skipped, so bound it by the image too.
        visited = minimum(
            maximum(end - skipped, 0), cast(longest + 8, low) / spacing + cast(2, low)
        )
    count = int(maximum(visited, 0)) if magnitude(spacing) < np.inf else 0
    return start, spacing, skipped, count


@inline
def sample_at(samples: SampleRange, sample: int) -> Any:
    """The coordinate in the frame of one of the samples to visit."""
    start, spacing, skipped, _ = samples
    return start + (skipped + cast(sample, start) + _HALF) * spacing


@inline
def sample_weights(frame: Array) -> tuple[Any, Any]:
    """(1 / rows of samples, 1 / samples in a row): a bin's mean weights a sample by both."""
    one = cast(1, load_scalar(frame, (0, _SAMPLES)))
    return one / load_scalar(frame, (0, _SAMPLES)), one / load_scalar(frame, (1, _SAMPLES))


@inline
def samples_in_band(frame: Array, frame_y: Any, columns: SampleRange, low: int, high: int) -> range:
    """The samples of the row at `frame_y` whose y in the image may lie in [low, high]."""
    _, spacing, _, count = columns
    if count <= _FEW_SAMPLES:
        return range(count)
    frame_x = sample_at(columns, 0)
    start = image_position(frame, frame_y, frame_x)[0]
    y_step = -float(load_scalar(frame, (0, _SIN_COS))) * spacing
    slack = 1 + 1e-6 * (
        abs(frame_y) + abs(frame_x) + abs(load_scalar(frame, (0, _CENTRE))) + count * abs(spacing)
    )
    one, other = (low - slack - start) / y_step, (high + slack - start) / y_step
    first, last = minimum(one, other), maximum(one, other) + 1
    return range(int(minimum(maximum(first, 0), count)), int(maximum(minimum(last, count), 0)))


@inline
def image_position(frame: Array, frame_y: Any, frame_x: Any) -> tuple[Any, Any]:
    """The (y, x) in the image of a point in the region's frame."""
    sin, cos = load_scalar(frame, (0, _SIN_COS)), load_scalar(frame, (1, _SIN_COS))
    y = frame_y * cos - frame_x * sin + load_scalar(frame, (0, _CENTRE))
    return y, frame_y * sin + frame_x * cos + load_scalar(frame, (1, _CENTRE))

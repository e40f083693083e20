"""Upright regions as weighted pixels along each axis. The twin of ``raw_kernels/regions.cuh``.

Row `axis` (0 for rows) of two tables gets the taps' offsets and their weights. Ahead of the offsets
stand the positions in that row at which each bin's taps start, and the last bin's end.
"""

from typing import Any, TypeAlias

import numpy as np

from cuvision._core.dtypes import Array
from cuvision._core.regions import MAX, Bins
from cuvision._cpu.jit import inline
from cuvision._cpu.memory import peek, store
from cuvision._cpu.simd import cast, ceil, floor, magnitude, maximum, minimum

Taps: TypeAlias = tuple[Array, Array]
# For each axis: its pixels, what a pixel counts for in an offset, and the range of bins wanted.
Axes: TypeAlias = tuple[tuple[int, int, int, int], tuple[int, int, int, int]]

_ONE, _HALF = np.float32(1), np.float32(0.5)  # a Python float would make float32 sums float64


def tap_capacity(bins: Bins, height: int, width: int) -> int:
    """How long the tables of `place_samples` or `place_cells` must be, for any region."""
    rows, columns, samples, _, _, _ = bins
    # Bins share at most two pixels with the next. Twice the sides allows for the rounding of
    # positions in a region of astronomical size.
    pairs = height + width + rows + columns
    if samples:
        pairs = min(pairs, samples * (rows + columns))
    return rows + columns + 2 * pairs + 3  # a rotated region needs only 6


@inline
def sample_spacing(length: Any, count: int, bins: Bins) -> tuple[Any, Any]:
    """How long each of `count` bins is, and how many samples it has."""
    bin_length = length / cast(count, length)
    return bin_length, cast(bins.samples, length) if bins.samples else ceil(bin_length)


@inline
def pixels_around(position: Any, size: int) -> tuple[int, int, Any]:
    """For a position in [-1, size]: the pixel before it, the one after, and the latter's weight."""
    position = maximum(position, 0)
    pixel = minimum(int(position), size - 1)
    if pixel == size - 1:
        return pixel, pixel, cast(0, position)
    return pixel, pixel + 1, position - cast(pixel, position)


@inline
def place_samples(
    table: Array, region: int, scale: Any, bins: Bins, axes: Axes, taps: Taps
) -> None:
    """Merge bilinear samples, whose mean separates by axis, so that a bin has a pixel once."""
    offsets, weights = taps
    for axis in range(2):
        size, step, first_bin, last_bin = axes[axis]
        count = bins.columns if axis else bins.rows
        shift = cast(0.5 * bins.aligned, scale)
        origin = peek(table, (region, 2 - axis)) * scale - shift
        length = peek(table, (region, 4 - axis)) * scale - shift - origin
        if not bins.aligned:
            length = maximum(length, 1)
        bin_length, samples = sample_spacing(length, count, bins)
        share = _ONE / samples

        used = count + 1
        for index in range(first_bin, last_bin):
            store(offsets, (axis, index), used)
            bin_start = origin + cast(index, scale) * bin_length
            skipped, visited = cast(0, scale), samples
            if not bins.samples and samples > 8:
                # Adaptive samples are half a pixel to a pixel apart, so few can be in the image.
                skipped = maximum(floor((-_ONE - bin_start) * (samples / bin_length)) - _ONE, 0)
                visited = minimum(maximum(samples - skipped, 0), 2 * size + 8)
            latest = -2
            for sample in range(int(maximum(visited, 0))):
                # An inverted region is walked backwards, so that pixels come in rising order.
                number = skipped + cast(bins.samples - 1 - sample if length < 0 else sample, scale)
                position = bin_start + (number + _HALF) * bin_length / samples
                if position > cast(size, scale) or used + 2 > offsets.shape[1]:
                    break
                if not position >= -1:
                    continue
                pixel, after, fraction = pixels_around(position, size)
                has_next = after > pixel
                if pixel > latest:
                    store(offsets, (axis, used), pixel * step)
                    store(weights, (axis, used), 0)
                    used, latest = used + 1, pixel
                if has_next and pixel == latest:
                    store(offsets, (axis, used), (pixel + 1) * step)
                    store(weights, (axis, used), 0)
                    used, latest = used + 1, pixel + 1
                own, last = (axis, used - 1 - has_next), (axis, used - 1)
                store(weights, own, peek(weights, own) + (_ONE - fraction) * share)
                store(weights, last, peek(weights, last) + fraction * share)
        store(offsets, (axis, last_bin), used)


@inline
def _round_away(value: Any) -> Any:
    whole = floor(magnitude(value))
    whole += cast(magnitude(value) - whole >= _HALF, value)
    return whole if value >= 0 else -whole


@inline
def place_cells(table: Array, region: int, scale: Any, bins: Bins, axes: Axes, taps: Taps) -> None:
    """Bins of whole pixels. Their edges are computed in floats, where torchvision's rounding is."""
    offsets, weights = taps
    is_inclusive = bins.method == MAX
    for axis in range(2):
        size, step, first_bin, last_bin = axes[axis]
        count, limit = bins.columns if axis else bins.rows, size - 1 + is_inclusive
        origin = _round_away(peek(table, (region, 2 - axis)) * scale)
        length = _round_away(peek(table, (region, 4 - axis)) * scale) - origin
        bin_length = maximum(length + cast(is_inclusive, scale), 1) / cast(count, scale)
        used = count + 1
        for index in range(first_bin, last_bin):
            store(offsets, (axis, index), used)
            low = floor(cast(index, scale) * bin_length) + origin
            high = ceil(cast(index + 1, scale) * bin_length) + origin
            start = minimum(int(minimum(maximum(low, 0), limit)), limit)
            stop = minimum(int(minimum(maximum(high, 0), limit)), limit)
            for pixel in range(start, minimum(stop, start + offsets.shape[1] - used)):
                store(offsets, (axis, used), pixel * step)
                store(weights, (axis, used), _ONE / cast(stop - start, scale))
                used += 1
        store(offsets, (axis, last_bin), used)


@inline
def taps_of(offsets: Array, axis: int, index: int) -> range:
    return range(peek(offsets, (axis, index)), peek(offsets, (axis, index + 1)))

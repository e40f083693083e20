"""Upright regions as weighted pixels (taps) along each axis, with ``roi_taps.cuh``'s arithmetic.

There are two tables, of offsets and of weights, each with a row per axis: 0 for y, 1 for x. Each
row of `offsets` starts with an index like a CSR matrix's row pointers: the taps of bin i are in the
columns from ``offsets[axis, i]`` to ``offsets[axis, i + 1]`` of both tables.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from cuvision._core.dtypes import Array
from cuvision._cpu.jit import DenseOutput, inline
from cuvision._cpu.simd.memory import load_scalar, store
from cuvision._cpu.simd.vectors import cast, ceil, floor, magnitude, maximum, minimum
from cuvision._ops.regions.params import BIN_MAX, Bins

# For y and for x: the image's size, the step between pixels, and the (start, stop) of the bins.
Axes: TypeAlias = tuple[tuple[int, int, int, int], tuple[int, int, int, int]]

_ONE, _HALF = np.float32(1), np.float32(0.5)  # a Python float would make float32 sums float64


class BinTaps(NamedTuple):
    """Scratch memory for one region's taps. Each table is [2, `tap_capacity`]."""

    offsets: DenseOutput
    weights: DenseOutput


def tap_capacity(bins: Bins, height: int, width: int) -> int:
    """How long the tables of `place_samples` or `place_whole_pixels` must be, for any region."""
    rows, columns, samples, _, _, _ = bins
    # A bin shares at most two pixels with the next. Doubling the image's sides allows for the
    # rounding of positions in a huge region.
    pairs = height + width + rows + columns
    if samples:
        pairs = min(pairs, samples * (rows + columns))
    return rows + columns + 2 * pairs + 3  # a rotated region needs only 6


@inline
def bin_length_and_samples(length: Any, count: int, bins: Bins) -> tuple[Any, Any]:
    """The length of a bin and its number of samples, for `length` cut into `count` bins."""
    bin_length = length / cast(count, length)
    return bin_length, cast(bins.samples, length) if bins.samples else ceil(bin_length)


@inline
def pixels_around(position: Any, size: int) -> tuple[int, int, Any]:
    """For a position in [-1, size]: the pixels before and after it, and the second's weight."""
    position = maximum(position, 0)
    pixel = minimum(int(position), size - 1)
    if pixel == size - 1:
        return pixel, pixel, cast(0, position)
    return pixel, pixel + 1, position - cast(pixel, position)


@inline
def place_samples(
    table: Array, region: int, scale: Any, bins: Bins, axes: Axes, taps: BinTaps
) -> None:
    """Fill `taps` for bins of bilinear samples, whose mean is separable by axis.

    The weights of samples that read the same pixel are merged, so a bin has one tap per pixel.
    """
    offsets, weights = taps
    for axis in range(2):
        size, step, first_bin, last_bin = axes[axis]
        count = bins.columns if axis else bins.rows
        shift = cast(0.5 * bins.aligned, scale)
        origin = load_scalar(table, (region, 2 - axis)) * scale - shift
        length = load_scalar(table, (region, 4 - axis)) * scale - shift - origin
        if not bins.aligned:
            length = maximum(length, 1)
        bin_length, samples = bin_length_and_samples(length, count, bins)
        sample_weight = _ONE / samples

        used = count + 1
        for index in range(first_bin, last_bin):
            store(offsets, (axis, index), used)
            bin_start = origin + cast(index, scale) * bin_length
            skipped, visited = cast(0, scale), samples
            if not bins.samples and samples > 8:
                # Skip the samples before the image. Adaptive samples are at least half a pixel
                # apart, so at most about 2 * size of them are inside it.
                skipped = maximum(floor((-_ONE - bin_start) * (samples / bin_length)) - _ONE, 0)
                visited = minimum(maximum(samples - skipped, 0), 2 * size + 8)
            last_pixel = -2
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
                if pixel > last_pixel:
                    store(offsets, (axis, used), pixel * step)
                    store(weights, (axis, used), 0)
                    used, last_pixel = used + 1, pixel
                if has_next and pixel == last_pixel:
                    store(offsets, (axis, used), (pixel + 1) * step)
                    store(weights, (axis, used), 0)
                    used, last_pixel = used + 1, pixel + 1
                first, last = (axis, used - 1 - has_next), (axis, used - 1)
                store(
                    weights, first, load_scalar(weights, first) + (_ONE - fraction) * sample_weight
                )
                store(weights, last, load_scalar(weights, last) + fraction * sample_weight)
        store(offsets, (axis, last_bin), used)


@inline
def _round_away(value: Any) -> Any:
    """Round half away from zero."""
    whole = floor(magnitude(value))
    whole += cast(magnitude(value) - whole >= _HALF, value)
    return whole if value >= 0 else -whole


@inline
def place_whole_pixels(
    table: Array, region: int, scale: Any, bins: Bins, axes: Axes, taps: BinTaps
) -> None:
    """Fill `taps` for bins of whole pixels.

    The bins' edges are computed in floats, so that they round as torchvision's do.
    """
    offsets, weights = taps
    is_inclusive = bins.method == BIN_MAX
    for axis in range(2):
        size, step, first_bin, last_bin = axes[axis]
        count, limit = bins.columns if axis else bins.rows, size - 1 + is_inclusive
        origin = _round_away(load_scalar(table, (region, 2 - axis)) * scale)
        length = _round_away(load_scalar(table, (region, 4 - axis)) * scale) - origin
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
    """The columns of the tap tables that hold bin `index` of an axis."""
    return range(load_scalar(offsets, (axis, index)), load_scalar(offsets, (axis, index + 1)))

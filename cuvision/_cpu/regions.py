"""Region geometry. ``raw_kernels/regions.cuh`` places samples with the same arithmetic."""

from typing import Any

import numpy as np

from cuvision._core.arrays import converted
from cuvision._core.dtypes import Array, DType
from cuvision._core.regions import Bins, Regions, count_regions
from cuvision._cpu.jit import inline
from cuvision._cpu.memory import peek, store
from cuvision._cpu.simd import cast, ceil, floor, maximum, minimum

_ONE, _HALF = np.float32(1), np.float32(0.5)  # a Python float would make float32 sums float64


def region_table(regions: Regions, real: DType) -> Array:
    """Regions in any of their forms as a [K, 5] array of the compute type."""
    if not isinstance(regions, list) and regions.ndim == 2:
        return converted(regions, real)
    table = np.empty((count_regions(regions), 5), real)
    if isinstance(regions, list):
        table[:, 0] = np.arange(len(regions)).repeat([len(boxes) for boxes in regions])
        np.concatenate([converted(boxes, real) for boxes in regions], out=table[:, 1:])
    else:
        by_image = table.reshape(*regions.shape[:2], 5)
        by_image[..., 0] = np.arange(len(regions))[:, None]
        by_image[..., 1:] = converted(regions, real)
    return table


def tap_capacity(bins: Bins, height: int, width: int) -> int:
    """How long the tables of `place_axis_taps` must be, for either axis of any region."""
    rows, columns, _, samples, _ = bins
    # Bins share at most two pixels with the next. Twice the sides allows for the rounding of
    # positions in a region of astronomical size.
    pairs = height + width + rows + columns
    if samples:
        pairs = min(pairs, samples * (rows + columns))
    return rows + columns + 2 * pairs + 3


@inline
def place_axis_taps(
    edges: tuple[Any, Any], bins: Bins, axis: int, images: Array, taps: tuple[Array, Array]
) -> None:
    """Turn one axis of a region (0 for rows) into weighted pixels, each at most once to a bin.

    Averaging bilinear samples separates by axis. Row `axis` of the two `taps` arrays gets the taps'
    distances in bytes and their weights. Ahead of the distances stand the positions in that row at
    which each bin's taps start, and the last bin's end.
    """
    offsets, weights = taps
    size, step = images.shape[2 + axis], images.strides[2 + axis]
    count = bins.columns if axis else bins.rows
    scale = cast(bins.scale, edges[0])
    shift = cast(0.5 * bins.aligned, scale)
    origin = edges[0] * scale - shift
    length = edges[1] * scale - shift - origin
    if not bins.aligned:
        length = maximum(length, 1)
    bin_length = length / cast(count, scale)
    samples = cast(bins.samples, scale) if bins.samples else ceil(bin_length)
    share = _ONE / samples

    used = count + 1
    for index in range(count):
        store(offsets, (axis, index), used)
        bin_start = origin + cast(index, scale) * bin_length
        skipped, visited = cast(0, scale), samples
        if not bins.samples and samples > 8:
            # Adaptive samples are half a pixel to a pixel apart, so few can be in the image.
            skipped = maximum(floor((-_ONE - bin_start) * (samples / bin_length)) - _ONE, 0)
            visited = minimum(maximum(samples - skipped, 0), 2 * size + 8)
        latest = -2
        for sample in range(int(maximum(visited, 0))):
            # An inverted region is walked backwards, so that pixels always come in rising order.
            number = skipped + cast(bins.samples - 1 - sample if length < 0 else sample, scale)
            position = bin_start + (number + _HALF) * bin_length / samples
            if position > cast(size, scale) or used + 2 > offsets.shape[1]:
                break
            if not position >= -1:
                continue
            position = maximum(position, 0)
            pixel = minimum(int(position), size - 1)
            has_next = pixel < size - 1
            fraction = position - cast(pixel, scale) if has_next else cast(0, scale)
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
    store(offsets, (axis, count), used)

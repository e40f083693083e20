"""Small maps, stretched bilinearly over boxes and thresholded. The twin of ``stretch_masks.cu``.

A box is done a strip of columns at a time. Each row of the map that the strip reads is summed from
the planes and stretched along x once. A row of the result is then a blend of two of those.
"""

from typing import Any, NamedTuple

import numpy as np

from cuvision._core.devices import broadcast_to, converted
from cuvision._core.dtypes import Array, compute_dtype_for
from cuvision._core.matrices import prepare_matrices_on_host
from cuvision._cpu.jit import DenseOutput, Input, inline, kernel
from cuvision._cpu.simd.memory import (
    gather,
    load,
    load_first,
    load_scalar,
    local_array,
    store,
    zero_of,
)
from cuvision._cpu.simd.vectors import (
    cast,
    ceil,
    floor,
    fma,
    lane_numbers,
    maximum,
    minimum,
    splat,
    where,
)
from cuvision._cpu.threads import parallel_for
from cuvision._ops.masks.params import LARGEST_VALUE, Stretch

_LANES, _MAP_LANES = 32, 8
_STRIP = 2048  # columns
# Nanoseconds. Most of a mask's time goes to the system's clearing of the pages that it touches.
_COST_PER_MASK, _COST_PER_PIXEL = 3000, 0.05


class Maps(NamedTuple):
    """A `Stretch`, with the planes' rows contiguous and the other arrays in the compute type."""

    planes: Input
    coefficients: Input
    boxes: Input
    matrices: Input  # [B, 9], or empty if each map spans its box
    stride: float
    threshold: float


def stretch_masks(stretch: Stretch, out: Array) -> None:
    """Fill the boxes in [B * D, H, W] `out`, which is all zeros."""
    planes, compute_dtype = stretch.planes, compute_dtype_for(stretch.planes.dtype)
    planes = planes if planes.strides[3] == planes.itemsize else planes.copy()
    boxes = converted(stretch.boxes, compute_dtype)
    if stretch.coefficients is None:
        weights, matrices = np.ones((len(planes), 1, 1), compute_dtype), boxes[:0, 0]
    else:
        weights = converted(stretch.coefficients, compute_dtype)
        if stretch.mapping is None:
            matrices = np.eye(3, dtype=compute_dtype).reshape(1, 9)
        else:
            matrices = prepare_matrices_on_host(stretch.mapping, compute_dtype)
        matrices = broadcast_to(matrices, (len(planes), 9))
    maps = Maps(planes, weights, boxes, matrices, float(stretch.stride), stretch.threshold)

    def work(start: int, stop: int) -> None:
        line = np.zeros(planes.shape[3] + 3 + _MAP_LANES, compute_dtype)
        _stretch(maps, line, out.view(np.int8), start, stop)

    parallel_for(work, 0, len(out), len(out) * _COST_PER_MASK + out.size * _COST_PER_PIXEL)


@inline
def _axis(maps: Maps, image: int, index: int, axis: int, pixels: int) -> tuple[int, int, Any]:
    """The result's pixels [first, end) along x (0) or y (1), and the terms of `_position`."""
    low = load_scalar(maps.boxes, (image, index, axis))
    high = load_scalar(maps.boxes, (image, index, axis + 2))
    half, map_pixels = cast(0.5, low), cast(maps.planes.shape[3 - axis], low)
    if len(maps.matrices):
        divisor = load_scalar(maps.matrices, (image, 8)) * cast(maps.stride, low)
        gain = load_scalar(maps.matrices, (image, 4 * axis)) / divisor
        shift = load_scalar(maps.matrices, (image, 3 * axis + 2)) / divisor - half
        terms = -half, gain, shift, cast(0, low), map_pixels - cast(1, low)
    else:
        terms = low - half, map_pixels / (high - low), -half, cast(-1, low), map_pixels
        low, high = low - half, high - half
    if low * 0 + high * 0 + terms[1] * 0 + terms[2] * 0 != 0:
        return 0, 0, terms
    first, end = maximum(ceil(np.float64(low)), 0), maximum(ceil(np.float64(high)), 0)
    return int(minimum(first, pixels)), int(minimum(end, pixels)), terms


@inline
def _position(pixel: Any, terms: Any) -> Any:
    """Where a pixel, or a vector of them, samples the map."""
    origin, scale, shift, lowest, highest = terms
    return minimum(maximum(fma(cast(pixel, origin) - origin, scale, shift), lowest), highest)


@inline
def _sum_row(
    maps: Maps, mask: tuple[int, int], row: int, span: tuple[int, int], line: Array
) -> None:
    """Put columns [span[0], span[1]] of a row of the map in `line`, where column 0 is at 1."""
    planes, coefficients = maps.planes[mask[0]], maps.coefficients[mask]
    count, height, width = planes.shape
    for column in range(maximum(span[0], 0), minimum(span[1] + 1, width), _MAP_LANES):
        total, lanes = splat(zero_of(line), _MAP_LANES), minimum(width - column, _MAP_LANES)
        for plane in range(count if 0 <= row < height else 0):
            values = load_first(planes, (plane, row, column), lanes, _MAP_LANES)
            total = fma(values, load_scalar(coefficients, (plane,)), total)
        # Given a NaN, `minimum` and `maximum` return their second argument, so NaN is kept.
        store(line, (column + 1,), minimum(LARGEST_VALUE, maximum(-LARGEST_VALUE, total)))


@inline
def _stretch_row(line: Array, offsets: Array, weights: Array, columns: int, target: Array) -> None:
    for x in range(0, columns, _MAP_LANES):
        at, weight = load(offsets, (x,), _MAP_LANES), load(weights, (x,), _MAP_LANES)
        left, right = gather(line, (0,), at, 1), gather(line, (1,), at, 1)
        store(target, (x,), where(weight > 0, fma(right - left, weight, left), left))


@inline
def _blend_row(upper: Array, lower: Array, weight: Any, threshold: float, pixels: Array) -> None:
    columns = len(pixels)
    if columns < _LANES:
        for x in range(columns):
            start = load_scalar(upper, (x,))
            value = fma(load_scalar(lower, (x,)) - start, weight, start)
            store(pixels, (x,), np.int8(value > threshold))
        return
    for x in range(0, columns, _LANES):
        x = minimum(x, columns - _LANES)  # the last vector overlaps the one before
        starts = load(upper, (x,), _LANES)
        values = fma(load(lower, (x,), _LANES) - starts, weight, starts)
        store(pixels, (x,), where(values > threshold, np.int8(1), 0))


@kernel
def _stretch(maps: Maps, line: DenseOutput, out: DenseOutput, start: int, stop: int) -> None:
    """Fill masks [start, stop). `line` has room for a row of a map, with zeros around it."""
    zero = zero_of(line)
    offsets, weights = local_array(np.int64(0), (_STRIP,)), local_array(zero, (_STRIP,))
    stretched = local_array(zero, (2, _STRIP))  # row r of the map is at r % 2
    held = local_array(0, (2,))  # which two rows those are
    for number in range(start, stop):
        mask = divmod(number, maps.boxes.shape[1])
        first_x, end_x, across = _axis(maps, mask[0], mask[1], 0, out.shape[2])
        first_y, end_y, down = _axis(maps, mask[0], mask[1], 1, out.shape[1])
        for left in range(first_x, end_x if first_y < end_y else 0, _STRIP):
            columns = minimum(end_x - left, _STRIP)
            for x in range(0, columns, _MAP_LANES):
                u = _position(minimum(lane_numbers(_MAP_LANES) + x, columns - 1) + left, across)
                taps = minimum(cast(floor(u), np.int64(0)), maps.planes.shape[3])
                store(offsets, (x,), (taps + 1) * line.itemsize)
                store(weights, (x,), u - floor(u))
            # The scale may be negative, so either end of the strip may have the lowest position.
            ends = _position(left, across), _position(left + columns - 1, across)
            span = int(floor(minimum(ends[0], ends[1]))), int(maximum(ends[0], ends[1])) + 1
            store(held, (0,), splat(np.int64(-2), 2))
            for y in range(first_y, end_y):
                v = _position(y, down)
                above, weight = int(floor(v)), v - floor(v)
                below = above + (weight > 0)
                for row in range(above, below + 1):
                    if load_scalar(held, (row & 1,)) != row:
                        _sum_row(maps, mask, row, span, line)
                        _stretch_row(line, offsets, weights, columns, stretched[row & 1])
                        store(held, (row & 1,), row)
                pixels = out[number, y, left : left + columns]
                _blend_row(
                    stretched[above & 1], stretched[below & 1], weight, maps.threshold, pixels
                )

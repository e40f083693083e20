"""The ops that treat each box separately: area, clipping, filtering by size and conversion.

The conversion is the twin of ``box_convert.cu``.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from cuvision._core.devices import new_result
from cuvision._core.dtypes import INDEX, Array, DType, compute_dtype_for
from cuvision._cpu.jit import DenseOutput, Input, kernel
from cuvision._cpu.simd.interleaved import gather_interleaved
from cuvision._cpu.simd.math import arctan2, cos_sin, wrap_degrees
from cuvision._cpu.simd.memory import gather, load_scalar, prefetch, scatter, store, zero_of
from cuvision._cpu.simd.vectors import (
    cast,
    lane_numbers,
    lowest_bit,
    maximum,
    minimum,
    square_root,
    where,
)
from cuvision._cpu.threads import parallel_for
from cuvision._ops.boxes.cpu.axis_aligned import cross, read_four
from cuvision._ops.boxes.formats import (
    CXCYWH,
    CXCYWHR,
    WIDTHS,
    XYWH,
    XYXY,
    XYXYXYXY,
    AxisMap,
    gradient_map,
)

_COST_PER_NUMBER = 0.6  # nanoseconds
_LANES = 8
_BOXES_AHEAD = 128  # to prefetch


def _map_boxes(
    kernel: Callable[..., None],
    boxes: Array,
    item_shape: tuple[int, ...],
    dtype: DType,
    *options: Any,
) -> Array:
    """Run ``kernel(boxes, out, *options, start, stop)`` on `boxes` flattened to [N, K].

    Return its results as a [..., *item_shape] array.
    """
    result = new_result(boxes, (*boxes.shape[:-1], *item_shape), dtype)
    rows, out = boxes.reshape(-1, boxes.shape[-1]), result.reshape(-1, *item_shape)
    parallel_for(
        functools.partial(kernel, rows, out, *options), 0, len(rows), rows.size * _COST_PER_NUMBER
    )
    return result


def box_area(boxes: Array, box_format: int) -> Array:
    return _map_boxes(_measure, boxes, (), compute_dtype_for(boxes.dtype), box_format)


@kernel
def _measure(boxes: Input, out: DenseOutput, box_format: int, start: int, stop: int) -> None:
    shifts = lane_numbers(_LANES) * boxes.strides[0]
    is_vectorised = boxes.strides[1] == boxes.itemsize and box_format != XYXYXYXY
    while is_vectorised and start + _LANES <= stop:
        prefetch(boxes, (start + _BOXES_AHEAD, 0))
        xs, ys, widths, heights = gather_interleaved(boxes, (start, 0), shifts, 4)
        if box_format == XYXY:
            widths, heights = widths - xs, heights - ys
        store(out, (start,), widths * heights)
        start += _LANES
    for box in range(start, stop):
        x, y = load_scalar(boxes, (box, 0)), load_scalar(boxes, (box, 1))
        third, fourth = load_scalar(boxes, (box, 2)), load_scalar(boxes, (box, 3))
        if box_format == XYXYXYXY:
            first = load_scalar(boxes, (box, 4)) - x, load_scalar(boxes, (box, 5)) - y
            second = load_scalar(boxes, (box, 6)) - third, load_scalar(boxes, (box, 7)) - fourth
            store(out, (box,), abs(cross(first, second)) / 2)
        else:
            store(out, (box,), (third - x) * (fourth - y) if box_format == XYXY else third * fourth)


def clip_boxes_to_image(boxes: Array, height: float, width: float) -> Array:
    return _map_boxes(_clip, boxes, (4,), boxes.dtype, height, width)


@kernel
def _clip(
    boxes: Input, out: DenseOutput, height: float, width: float, start: int, stop: int
) -> None:
    zero = zero_of(boxes)
    for box in range(start, stop):
        for column in range(4):
            # Given a NaN, `minimum` and `maximum` return their second argument, so NaN is kept.
            edge = cast(height if column % 2 else width, zero)
            store(
                out, (box, column), minimum(edge, maximum(zero, load_scalar(boxes, (box, column))))
            )


_BOXES_PER_MASK = 64


def remove_small_boxes(boxes: Array, min_size: float) -> Array:
    indices = np.empty(len(boxes), INDEX)
    indices.resize(_find_large(boxes, min_size, indices), refcheck=False)
    return indices


@kernel
def _find_large(boxes: Input, min_size: float, indices: DenseOutput) -> int:
    count, threshold = 0, cast(min_size, zero_of(boxes))
    # Test a group of boxes into a bit mask before storing any index. Otherwise each load would wait
    # behind a store whose address depends on the loads before it.
    for first in range(0, len(boxes), _BOXES_PER_MASK):
        large = 0
        for box in range(first, minimum(first + _BOXES_PER_MASK, len(boxes))):
            width = load_scalar(boxes, (box, 2)) - load_scalar(boxes, (box, 0))
            height = load_scalar(boxes, (box, 3)) - load_scalar(boxes, (box, 1))
            large |= ((width >= threshold) & (height >= threshold)) << (box - first)
        while large:
            store(indices, (count,), first + lowest_bit(large))
            count, large = count + 1, large & (large - 1)
    return count


def box_convert(boxes: Array, source: int, target: int) -> Array:
    convert = _convert_aligned if WIDTHS[source] == 4 else _convert_rotated
    return _map_boxes(convert, boxes, (WIDTHS[target],), boxes.dtype, source, target)


@kernel
def _convert_aligned(
    boxes: Input, out: DenseOutput, source: int, target: int, start: int, stop: int
) -> None:
    half = cast(0.5, zero_of(boxes))
    for box in range(start, stop):
        for axis in range(2):
            first, second = load_scalar(boxes, (box, axis)), load_scalar(boxes, (box, axis + 2))
            if source == XYXY:
                low, centre, high, size = first, (first + second) * half, second, second - first
            elif source == XYWH:
                low, centre, high, size = first, first + second * half, first + second, second
            else:
                low, centre, high, size = (
                    first - second * half,
                    first,
                    first + second * half,
                    second,
                )
            store(out, (box, axis), centre if target == CXCYWH else low)
            store(out, (box, axis + 2), high if target == XYXY else size)


def box_convert_backward(grads: Array, source: int, target: int) -> Array:
    return _map_boxes(_map_axes, grads, (4,), grads.dtype, gradient_map(source, target))


@kernel
def _map_axes(rows: Input, out: DenseOutput, weights: AxisMap, start: int, stop: int) -> None:
    zero = zero_of(rows)
    for box in range(start, stop):
        for axis in range(2):
            first, second = load_scalar(rows, (box, axis)), load_scalar(rows, (box, axis + 2))
            for row in range(2):
                of_first, of_second = cast(weights[2 * row], zero), cast(weights[2 * row + 1], zero)
                # A weight of 0 must not turn an infinite gradient into NaN.
                total = first * of_first if of_first else zero
                store(
                    out, (box, axis + 2 * row), total + second * of_second if of_second else total
                )


@kernel
def _convert_rotated(
    boxes: Input, out: DenseOutput, source: int, target: int, start: int, stop: int
) -> None:
    for first in range(start, stop, _LANES):
        indices = minimum(lane_numbers(_LANES) + first, stop - 1)
        offsets, out_offsets = indices * boxes.strides[0], indices * out.strides[0]
        x, y, width, height = read_four(boxes, offsets, 0)
        # `along` and `across` are the width and height edges, as vectors from the first corner.
        if source == XYXYXYXY:
            x2, y2, x3, y3 = read_four(boxes, offsets, 4)
            along, across = (width - x, height - y), (x2 - width, y2 - height)
            is_mirrored = along[0] * across[1] < along[1] * across[0]
            x, y = where(is_mirrored, x3, x), where(is_mirrored, y3, y)
            across = (
                where(is_mirrored, 0 - across[0], across[0]),
                where(is_mirrored, 0 - across[1], across[1]),
            )
            width = square_root(along[0] * along[0] + along[1] * along[1])
            height = square_root(across[0] * across[0] + across[1] * across[1])
            # If the width is 0, the height edge gives the angle.
            rise, run = (
                where(width > 0, 0 - along[1], across[0]),
                where(width > 0, along[0], across[1]),
            )
            angle = arctan2(rise, run) * (180 / math.pi)
        else:
            angle = gather(boxes, 4 * boxes.strides[1], offsets, 1)
            cos, sin = cos_sin(wrap_degrees(angle), 0)
            along, across = (width * cos, 0 - width * sin), (height * sin, height * cos)
        if source == CXCYWHR or target == CXCYWHR:
            to_centre = 0.5 if target == CXCYWHR else -0.5
            x, y = x + (along[0] + across[0]) * to_centre, y + (along[1] + across[1]) * to_centre

        if target == XYXYXYXY:
            values = (
                x, y, x + along[0], y + along[1],
                x + along[0] + across[0], y + along[1] + across[1], x + across[0], y + across[1],
            )  # fmt: skip
        else:
            values = (x, y, width, height, angle, angle, angle, angle)
        for column in range(out.shape[1]):
            scatter(out, column * out.itemsize, out_offsets, values[column])

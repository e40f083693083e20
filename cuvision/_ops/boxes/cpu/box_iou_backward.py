"""The gradient of `box_iou` in one of its two sets of boxes, with an own box in each lane."""

import functools

from cuvision._core.dtypes import Array
from cuvision._cpu.jit import Input, Output, Static, inline, kernel
from cuvision._cpu.simd.memory import (
    gather,
    load,
    local_array,
    scatter,
    splat_fields,
    store_fields,
    zero_of,
)
from cuvision._cpu.simd.vectors import Vector, copies, lane_numbers, mask_bits, minimum, splat
from cuvision._cpu.threads import parallel_for
from cuvision._ops.boxes.cpu.any_format import fields_for, reader_for
from cuvision._ops.boxes.cpu.axis_aligned import BOX_FIELDS
from cuvision._ops.boxes.cpu.overlap_gradients import (
    GRADIENT_FIELDS,
    Gradient,
    add_gradient,
    in_format,
    may_meet,
)
from cuvision._ops.boxes.formats import Comparison

PART = 512  # how many of the other boxes go into one partial sum
_LANES = 8  # with few lanes, more vectors have no pair that meets
_ROWS = 128  # the own boxes of a tile
_BLOCKS = PART // _LANES


def box_iou_backward(
    grads: Array, own: Array, others: Array, out: Array, comparison: Comparison
) -> None:
    """Fill [B, parts, N, K] `out`. `grads` is [B, N, M], or [B, N] for paired boxes."""
    fields = fields_for(comparison.format, comparison.metric)
    cost = grads.size * (1 if fields == BOX_FIELDS else 5)
    if grads.ndim == 2:
        arrays = grads, own, others, out[:, 0]
        if len(own) > own.shape[1]:  # vectorise along the longer axis
            arrays = tuple(array.swapaxes(0, 1) for array in arrays)
        work = functools.partial(_paired, *arrays, comparison, fields)
        parallel_for(work, 0, arrays[0].shape[1], 10 * cost)
    else:
        work = functools.partial(_every_pair, grads, own, others, out, comparison, fields)
        parallel_for(work, 0, len(out) * out.shape[1] * -(-own.shape[1] // _ROWS), cost)


@inline
def _write(out: Array, indices: Vector, gradient: Gradient) -> None:
    for column in range(out.shape[1]):
        scatter(out, (0, column), indices * out.strides[0], gradient[column])


@kernel
def _paired(
    grads: Input,
    own: Input,
    others: Input,
    out: Output,
    comparison: Comparison,
    fields: Static,
    start: int,
    stop: int,
) -> None:
    zeros = copies(splat(zero_of(out), _LANES), GRADIENT_FIELDS)
    read, box_format = reader_for(fields), comparison.format
    for image in range(len(out)):
        for first in range(start, stop, _LANES):
            indices = minimum(lane_numbers(_LANES) + first, stop - 1)
            own_boxes = read(own[image], indices * own.strides[1], box_format)
            other_boxes = read(others[image], indices * others.strides[1], box_format)
            weights = gather(grads, (image, 0), indices * grads.strides[1], 1)
            gradient = add_gradient(zeros, weights, own_boxes, other_boxes, comparison.metric)
            _write(out[image], indices, in_format(gradient, own_boxes, box_format))


@kernel
def _every_pair(
    grads: Input,
    own: Input,
    others: Input,
    out: Output,
    comparison: Comparison,
    fields: Static,
    start: int,
    stop: int,
) -> None:
    """Fill tiles [start, stop). A tile is one part of the sums of `_ROWS` own boxes."""
    rows, columns = grads.shape[1:]
    zeros = copies(splat(zero_of(out), _LANES), GRADIENT_FIELDS)
    read, box_format = reader_for(fields), comparison.format
    shapes = local_array(zero_of(out), (_BLOCKS, fields, _LANES))
    for tile in range(start, stop):
        rest, top = divmod(tile, (rows + _ROWS - 1) // _ROWS)
        image, part = divmod(rest, out.shape[1])
        left, count = part * PART, minimum(columns - part * PART, PART)
        for first in range(0, count if tile == start or not top else 0, _LANES):
            indices = minimum(lane_numbers(_LANES) + left + first, columns - 1)
            shape = read(others[image], indices * others.strides[1], box_format)
            store_fields(shapes, (first // _LANES, 0, 0), shape)

        for first in range(top * _ROWS, minimum((top + 1) * _ROWS, rows), _LANES):
            indices = minimum(lane_numbers(_LANES) + first, rows - 1)
            own_boxes = read(own[image], indices * own.strides[1], box_format)
            is_run = grads.strides[1] == grads.itemsize and first + _LANES <= rows
            total = zeros
            for column in range(count):
                other = splat_fields(shapes, (column // _LANES, 0, column % _LANES), fields, _LANES)
                if mask_bits(may_meet(own_boxes, other)):  # most gradients are never read
                    if is_run:
                        weights = load(grads, (image, first, left + column), _LANES)
                    else:
                        at = image, 0, left + column
                        weights = gather(grads, at, indices * grads.strides[1], 1)
                    total = add_gradient(total, weights, own_boxes, other, comparison.metric)
            _write(out[image, part], indices, in_format(total, own_boxes, box_format))

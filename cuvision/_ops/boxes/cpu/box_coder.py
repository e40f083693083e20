"""Boxes to deltas, and back. The twin of ``box_coder.cu``."""

import functools
from collections.abc import Callable
from typing import Any

from cuvision._core.dtypes import Array
from cuvision._cpu.jit import Input, Output, Static, chooser, inline, kernel
from cuvision._cpu.simd.math import exp, log
from cuvision._cpu.simd.memory import gather, scatter
from cuvision._cpu.simd.vectors import Vector, lane_numbers, minimum, where
from cuvision._cpu.threads import parallel_for
from cuvision._ops.boxes.formats import Coder

_LANES = 8
_COST_PER_BOX = 5  # nanoseconds

Pair = tuple[Vector, Vector]  # of one axis: two edges, or a shift and a log scale


def code_boxes(coder: Coder, data: Array, anchors: Array, out: Array) -> None:
    """Fill `out` from boxes or deltas. All three arrays are [B, N, 4]."""
    _run(_code, (data, anchors, out), coder, coder.decodes)


def decode_boxes_backward(coder: Coder, *arrays: Array) -> None:
    """From the boxes' gradient, the deltas and the anchors, fill the deltas' gradient."""
    _run(_differentiate, arrays, coder)


def _run(kernel: Callable[..., None], arrays: tuple[Array, ...], *options: Any) -> None:
    if len(arrays[0]) > arrays[0].shape[1] < _LANES:  # vectorise along the longer axis
        arrays = tuple(array.swapaxes(0, 1) for array in arrays)
    batch, count, _ = arrays[0].shape
    work = functools.partial(kernel, *arrays, *options)
    parallel_for(work, 0, batch * -(-count // _LANES), batch * count * _COST_PER_BOX)


@inline
def _encode(edges: Pair, anchor: Pair, weights: tuple[float, float], _: float) -> Pair:
    side, anchor_side = edges[1] - edges[0], anchor[1] - anchor[0]
    shift = (edges[0] - anchor[0] + (edges[1] - anchor[1])) * 0.5 / anchor_side
    return shift * weights[0], log(side / anchor_side) * weights[1]


@inline
def _decode(deltas: Pair, anchor: Pair, weights: tuple[float, float], limit: float) -> Pair:
    anchor_side, log_scale = anchor[1] - anchor[0], deltas[1] / weights[1]
    centre = deltas[0] / weights[0] * anchor_side + (anchor[0] + anchor_side * 0.5)
    half = _half_side(log_scale, anchor_side, limit)
    return centre - half, centre + half


@inline
def _half_side(log_scale: Vector, anchor_side: Vector, limit: float) -> Vector:
    scale = where(log_scale == log_scale, exp(minimum(log_scale, limit)), log_scale)
    return scale * anchor_side * 0.5


_coder_for = chooser({False: _encode, True: _decode})


@kernel
def _code(
    data: Input, anchors: Input, out: Output, coder: Coder, decodes: Static, start: int, stop: int
) -> None:
    """Fill groups [start, stop) of `_LANES` boxes. Groups are numbered across the whole batch."""
    weights = (coder.x_weight, coder.width_weight), (coder.y_weight, coder.height_weight)
    for group in range(start, stop):
        image, indices = _locate(group, out.shape[1])
        for axis in range(2):
            given, anchor = _read(data, image, indices, axis), _read(anchors, image, indices, axis)
            results = _coder_for(decodes)(given, anchor, weights[axis], coder.max_log_scale)
            _write(out, image, indices, axis, results)


@kernel
def _differentiate(
    grads: Input, deltas: Input, anchors: Input, out: Output, coder: Coder, start: int, stop: int
) -> None:
    weights = (coder.x_weight, coder.width_weight), (coder.y_weight, coder.height_weight)
    for group in range(start, stop):
        image, indices = _locate(group, out.shape[1])
        for axis in range(2):
            low, high = _read(grads, image, indices, axis)
            anchor = _read(anchors, image, indices, axis)
            anchor_side = anchor[1] - anchor[0]
            log_scale = _read(deltas, image, indices, axis)[1] / weights[axis][1]
            half = _half_side(log_scale, anchor_side, coder.max_log_scale)
            of_scale = (high - low) * half / weights[axis][1]
            of_shift = (low + high) * anchor_side / weights[axis][0]
            is_cut = log_scale > coder.max_log_scale
            _write(out, image, indices, axis, (of_shift, where(is_cut, 0, of_scale)))


@inline
def _locate(group: int, count: int) -> tuple[int, Vector]:
    """A group's image, and its boxes. The last group of an image repeats the last box."""
    image, first = divmod(group, (count + _LANES - 1) // _LANES)
    return image, minimum(lane_numbers(_LANES) + first * _LANES, count - 1)


@inline
def _write(boxes: Array, image: int, indices: Vector, axis: int, values: Pair) -> None:
    scatter(boxes, (image, 0, axis), indices * boxes.strides[1], values[0])
    scatter(boxes, (image, 0, axis + 2), indices * boxes.strides[1], values[1])


@inline
def _read(boxes: Array, image: int, indices: Vector, axis: int) -> Pair:
    at = indices * boxes.strides[1]
    return gather(boxes, (image, 0, axis), at, 1), gather(boxes, (image, 0, axis + 2), at, 1)

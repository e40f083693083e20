"""Boxes to deltas, and back. The twin of ``box_coder.cu``."""

import functools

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
    if len(out) > out.shape[1] < _LANES:  # vectorise along the longer axis
        data, anchors, out = data.swapaxes(0, 1), anchors.swapaxes(0, 1), out.swapaxes(0, 1)
    batch, count, _ = out.shape
    work = functools.partial(_code, data, anchors, coder, out, coder.decodes)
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
    scale = where(log_scale == log_scale, exp(minimum(log_scale, limit)), log_scale)
    half = scale * anchor_side * 0.5
    return centre - half, centre + half


_coder_for = chooser({False: _encode, True: _decode})


@kernel
def _code(
    data: Input, anchors: Input, coder: Coder, out: Output, decodes: Static, start: int, stop: int
) -> None:
    """Fill groups [start, stop) of `_LANES` boxes. Groups are numbered across the whole batch."""
    count = out.shape[1]
    weights = (coder.x_weight, coder.width_weight), (coder.y_weight, coder.height_weight)
    for vector in range(start, stop):
        image, first = divmod(vector, (count + _LANES - 1) // _LANES)
        indices = minimum(lane_numbers(_LANES) + first * _LANES, count - 1)
        for axis in range(2):
            given, anchor = _read(data, image, indices, axis), _read(anchors, image, indices, axis)
            results = _coder_for(decodes)(given, anchor, weights[axis], coder.max_log_scale)
            scatter(out, (image, 0, axis), indices * out.strides[1], results[0])
            scatter(out, (image, 0, axis + 2), indices * out.strides[1], results[1])


@inline
def _read(boxes: Array, image: int, indices: Vector, axis: int) -> Pair:
    at = indices * boxes.strides[1]
    return gather(boxes, (image, 0, axis), at, 1), gather(boxes, (image, 0, axis + 2), at, 1)

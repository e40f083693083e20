"""The IoU losses. The twin of ``iou_loss.cu``, which has the formulas."""

import functools
import math
from typing import NamedTuple

import numpy as np

from cuvision._core.dtypes import Array
from cuvision._cpu.channel_vectors import store_partial
from cuvision._cpu.jit import DenseOutput, Input, inline, kernel
from cuvision._cpu.simd.interleaved import gather_interleaved, store_interleaved
from cuvision._cpu.simd.math import epsilon
from cuvision._cpu.simd.memory import gather, scatter, store, zero_of
from cuvision._cpu.simd.vectors import (
    Vector,
    cast,
    lane_numbers,
    lane_sum,
    magnitude,
    maximum,
    minimum,
    splat,
    where,
)
from cuvision._cpu.threads import parallel_for
from cuvision._ops.boxes.cpu.axis_aligned import Shape, ratio_or_zero, read_four, times_share_below
from cuvision._ops.boxes.cpu.penalised_iou import MAX_PENALTY, aspect_angle, scaled
from cuvision._ops.boxes.formats import COMPLETE, GENERALIZED
from cuvision._ops.losses.cpu.sums import TILE, run_tiles
from cuvision._ops.losses.params import BoxLoss

_LANES = 8
_COST_PER_PAIR = 8  # nanoseconds, and twice that in a backward

Pair = tuple[Vector, Vector]  # for x and for y


def iou_loss(first: Array, second: Array, loss: BoxLoss, out: Array) -> None:
    """From two [N, 4] arrays, fill `out` with the losses, or with their sum."""
    work = functools.partial(_losses, first, second, loss)
    run_tiles(work, len(first), _COST_PER_PAIR, out)


def iou_loss_backward(
    grads: Array, first: Array, second: Array, loss: BoxLoss, *outs: Array | None
) -> None:
    """Fill each of the two [N, 4] `outs` that is not None."""
    one, two = (np.empty((0, 4), grads.dtype) if out is None else out for out in outs)
    work = functools.partial(_gradients, grads, first, second, loss, one, two)
    parallel_for(work, 0, -(-len(first) // _LANES), 2 * len(first) * _COST_PER_PAIR)


class _Terms(NamedTuple):
    """A pair's loss, and its derivatives. All but `by_angle` are for the boxes times `scale`."""

    loss: Vector
    scale: Vector
    spoilt: Vector  # NaN if a box is not finite, and otherwise 0
    by_area: Vector  # of either box
    by_overlap: Pair  # in the intersection's sides
    by_hull: Pair  # in the enclosing box's sides
    by_shift: Pair  # in either edge of the first box, through its centre
    by_angle: Vector  # in the first box's `aspect_angle`


@inline
def _reach(boxes: Shape) -> Vector:
    return maximum(
        maximum(magnitude(boxes[0]), magnitude(boxes[1])),
        maximum(magnitude(boxes[2]), magnitude(boxes[3])),
    )


@inline
def _reciprocal(divisor: Vector) -> Vector:
    return where(divisor == 0, 0, 1 / divisor)


@inline
def _terms(first: Shape, second: Shape, rule: BoxLoss) -> _Terms:
    # Shrink huge boxes, and eps with them, until no product of sides overflows.
    reach = maximum(_reach(first), _reach(second))
    limit, shrink = (2.0**60, 2.0**-68) if epsilon(reach) > 1e-10 else (2.0**500, 2.0**-524)
    scale = where(reach > limit, cast(shrink, reach), 1)
    a, b, eps = scaled(first, scale), scaled(second, scale), scale * rule.eps * scale
    spoilt = ((a[0] + a[1]) + (a[2] + a[3]) + ((b[0] + b[1]) + (b[2] + b[3]))) * 0

    width = minimum(a[2], b[2]) - maximum(a[0], b[0])
    height = minimum(a[3], b[3]) - maximum(a[1], b[1])
    meets = (width > 0) & (height > 0)
    width, height = where(meets, width, 0), where(meets, height, 0)
    union = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - width * height
    iou, per_union = ratio_or_zero(width * height, union + eps), _reciprocal(union + eps)
    hull_width = maximum(a[2], b[2]) - minimum(a[0], b[0])
    hull_height = maximum(a[3], b[3]) - minimum(a[1], b[1])

    by_area, by_shift, by_angle = iou * per_union, (spoilt, spoilt), spoilt
    if rule.metric == GENERALIZED:
        hull = hull_width * hull_height
        penalty, per_hull = ratio_or_zero(hull - union, hull + eps), _reciprocal(hull + eps)
        share = (union + eps) * per_hull
        by_hull = hull_height * per_hull * share, hull_width * per_hull * share
        by_area = by_area - per_hull
    else:
        dx, dy = ((a[0] - b[0]) + (a[2] - b[2])) * 0.5, ((a[1] - b[1]) + (a[3] - b[3])) * 0.5
        diagonal = hull_width * hull_width + hull_height * hull_height + eps
        penalty, per_diagonal = ratio_or_zero(dx * dx + dy * dy, diagonal), _reciprocal(diagonal)
        by_hull = (
            hull_width * per_diagonal * penalty * -2,
            hull_height * per_diagonal * penalty * -2,
        )
        by_shift = dx * per_diagonal, dy * per_diagonal
    loss = 1 - iou + minimum(maximum(penalty, -MAX_PENALTY), MAX_PENALTY)
    if rule.metric == COMPLETE:
        angle = aspect_angle(first) - aspect_angle(second)
        v = angle * angle * (4 / math.pi**2)
        alpha = ratio_or_zero(v, 1 - iou + v + rule.aspect_eps)
        loss, by_angle = loss + alpha * v, alpha * angle * (8 / math.pi**2)
    by_inter = 0 - per_union - by_area
    by_overlap = by_inter * height, by_inter * width
    return _Terms(loss + spoilt, scale, spoilt, by_area, by_overlap, by_hull, by_shift, by_angle)


@inline
def _gradient(own: Shape, other: Shape, terms: _Terms, sign: float, rule: BoxLoss) -> Shape:
    """The derivatives in own's four edges. `sign` is 1 for the first box, and -1 for the second."""
    half_width, half_height = own[2] * 0.5 - own[0] * 0.5, own[3] * 0.5 - own[1] * 0.5
    by_sides = (
        terms.by_area * (half_height * terms.scale * 2),
        terms.by_area * (half_width * terms.scale * 2),
    )
    by_aspect = terms.spoilt, terms.spoilt
    if rule.metric == COMPLETE:
        # In units of the longer side, so that no square overflows or underflows.
        unit = _reciprocal(maximum(magnitude(half_width), magnitude(half_height)))
        width, height = half_width * unit, half_height * unit
        turn = ratio_or_zero(terms.by_angle * (0.5 * sign), width * width + height * height) * unit
        by_aspect = turn * height, 0 - turn * width
    left, right = _edge_gradients(own, other, 0, terms, sign, by_sides[0])
    top, bottom = _edge_gradients(own, other, 1, terms, sign, by_sides[1])
    return (
        _bounded(left - by_aspect[0], rule.max_slope) + terms.spoilt,
        _bounded(top - by_aspect[1], rule.max_slope) + terms.spoilt,
        _bounded(right + by_aspect[0], rule.max_slope) + terms.spoilt,
        _bounded(bottom + by_aspect[1], rule.max_slope) + terms.spoilt,
    )


@inline
def _edge_gradients(
    own: Shape, other: Shape, axis: int, terms: _Terms, sign: float, by_side: Vector
) -> Pair:
    low, high, other_low, other_high = own[axis], own[axis + 2], other[axis], other[axis + 2]
    inner, outer, shift = terms.by_overlap[axis], terms.by_hull[axis], terms.by_shift[axis] * sign
    at_low = times_share_below(inner, other_low, low) + times_share_below(outer, low, other_low)
    at_high = times_share_below(inner, high, other_high)
    at_high += times_share_below(outer, other_high, high)
    return (shift - (at_low + by_side)) * terms.scale, (shift + (at_high + by_side)) * terms.scale


@inline
def _bounded(slope: Vector, limit: float) -> Vector:
    return where(slope == slope, minimum(maximum(slope, -limit), limit), 0)


@inline
def _read(boxes: Array, indices: Vector) -> Shape:
    if boxes.strides[1] == boxes.itemsize:
        edges: Shape = gather_interleaved(boxes, 0, indices * boxes.strides[0], 4)
        return edges
    return read_four(boxes, indices * boxes.strides[0], 0)


@kernel
def _losses(
    first: Input,
    second: Input,
    rule: BoxLoss,
    losses: DenseOutput,
    sums: DenseOutput,
    start: int,
    stop: int,
) -> None:
    count = len(first)
    for tile in range(start, stop):
        total = splat(zero_of(losses), _LANES)
        for at in range(tile * TILE, minimum((tile + 1) * TILE, count), _LANES):
            indices = minimum(lane_numbers(_LANES) + at, count - 1)
            loss = _terms(_read(first, indices), _read(second, indices), rule).loss
            total += where(lane_numbers(_LANES) < count - at, loss * rule.scale, 0)
            if len(losses):
                store_partial(losses, (at,), count - at, loss, _LANES)
        if len(sums):
            store(sums, (tile,), lane_sum(total))


@kernel
def _gradients(
    grads: Input,
    first: Input,
    second: Input,
    rule: BoxLoss,
    first_out: DenseOutput,
    second_out: DenseOutput,
    start: int,
    stop: int,
) -> None:
    count = len(first)
    for at in range(start * _LANES, stop * _LANES, _LANES):
        indices = minimum(lane_numbers(_LANES) + at, count - 1)
        own, other = _read(first, indices), _read(second, indices)
        terms = _terms(own, other, rule)
        weight = gather(grads, 0, indices * grads.strides[0], 1) * rule.scale
        for out, sign in ((first_out, 1.0), (second_out, -1.0)):
            if len(out):
                left, top, right, bottom = _gradient(own, other, terms, sign, rule)
                edges = left * weight, top * weight, right * weight, bottom * weight
                if at + _LANES <= count:
                    store_interleaved(out, (at, 0), edges)
                else:
                    for column in range(4):
                        scatter(out, (0, column), indices * out.strides[0], edges[column])
            own, other = other, own

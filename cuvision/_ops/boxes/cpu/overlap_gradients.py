"""The gradient of an overlap in one of its two boxes, `own`.

The twin of ``overlap_gradients.cuh``, which explains the method.
"""

import math
from typing import TypeAlias

import numpy as np

from cuvision._cpu.jit import inline
from cuvision._cpu.simd.math import exp
from cuvision._cpu.simd.vectors import (
    Vector,
    magnitude,
    mask_bits,
    maximum,
    minimum,
    square_root,
    where,
)
from cuvision._ops.boxes.cpu.any_format import area_of, overlap
from cuvision._ops.boxes.cpu.axis_aligned import BOX_FIELDS, Shape, single_area, times_share_below
from cuvision._ops.boxes.cpu.gaussians import GAUSSIAN_FIELDS, hellinger_distance, pair_of
from cuvision._ops.boxes.cpu.rotated import is_centred, pose_in
from cuvision._ops.boxes.formats import IOA_OF_SECOND, IOS, IOU, XYWHR, XYXY

# In own's frame: a move of the centre along the width and the height, the two sides, and a turn in
# radians.
Gradient: TypeAlias = tuple[Vector, ...]
GRADIENT_FIELDS = 5


@inline
def may_meet(own: Shape, other: Shape) -> Vector:
    """A cheap test that is false only where the gradient is 0."""
    if len(own) == GAUSSIAN_FIELDS:
        return (own[14] < np.inf) & (other[14] < np.inf)
    meets_in_x = minimum(own[2], other[2]) > maximum(own[0], other[0])
    return meets_in_x & (minimum(own[3], other[3]) > maximum(own[1], other[1]))


@inline
def add_gradient(
    total: Gradient, weight: Vector, own: Shape, other: Shape, metric: int
) -> Gradient:
    """`total`, plus `weight` times the gradient."""
    counts = may_meet(own, other) & (weight != 0)
    if not mask_bits(counts):
        return total
    if len(own) == GAUSSIAN_FIELDS:
        gradient, exists = _probiou_gradient(own, other)
    else:
        gradient, exists = _ratio_gradient(own, other, metric, mask_bits(counts))
    counts = counts & exists
    return (
        total[0] + where(counts, gradient[0] * weight, 0),
        total[1] + where(counts, gradient[1] * weight, 0),
        total[2] + where(counts, gradient[2] * weight, 0),
        total[3] + where(counts, gradient[3] * weight, 0),
        total[4] + where(counts, gradient[4] * weight, 0),
    )


@inline
def in_format(gradient: Gradient, own: Shape, box_format: int) -> Gradient:
    """The gradient of the numbers that the box's format stores."""
    along, across, width, height, turn = gradient
    x, y = along, across
    if box_format == XYXY:
        x, y = along * 0.5 - width, across * 0.5 - height
    if not is_centred(box_format):
        width, height = width + along * 0.5, height + across * 0.5
    if len(own) == BOX_FIELDS:
        return x, y, width, height, turn
    # An improper box has no gradient, but its fields may be NaN.
    cos, sin = where(own[4] > 0, own[10], 0), where(own[4] > 0, own[11], 0)
    if box_format == XYWHR:
        turn += where(own[4] > 0, along * own[8] - across * own[7], 0)
    return x * cos + y * sin, y * cos - x * sin, width, height, turn * (math.pi / 180)


@inline
def _ratio_gradient(own: Shape, other: Shape, metric: int, lanes: int) -> tuple[Gradient, Vector]:
    """The gradient of the intersection over an area, and the lanes that have one."""
    own_area, other_area = area_of(own), area_of(other)
    ratio = overlap(own, other, metric, 0.0, lanes)
    if len(own) == BOX_FIELDS:
        left, top, right, bottom, turn = _box_edges(own, other)
        width, height = own[2] - own[0], own[3] - own[1]
    else:
        left, top, right, bottom, turn = _rectangle_edges(own, other)
        width, height = own[7] * 2, own[8] * 2
    # The union is (own + other) / (1 + ratio). `drag` is the ratio, if own's area is a divisor.
    if metric == IOU:
        growth, divisor = 1 + ratio, own_area + other_area
    else:
        growth, divisor = ratio * 0 + 1, single_area(own_area, other_area, metric)
    drag = times_share_below(ratio, own_area, other_area) if metric == IOS else ratio
    if metric == IOA_OF_SECOND:
        drag = ratio * 0
    scale = growth / divisor
    gradient = (
        (right - left) * growth * scale,
        (bottom - top) * growth * scale,
        ((right + left) * 0.5 * growth - height * drag) * scale,
        ((bottom + top) * 0.5 * growth - width * drag) * scale,
        turn * growth * scale,
    )
    return gradient, (ratio > 0) & (own_area + other_area + scale < np.inf)


@inline
def _box_edges(own: Shape, other: Shape) -> Shape:
    """As `_rectangle_edges`."""
    width = minimum(own[2], other[2]) - maximum(own[0], other[0])
    height = minimum(own[3], other[3]) - maximum(own[1], other[1])
    return (
        times_share_below(height, other[0], own[0]),
        times_share_below(width, other[1], own[1]),
        times_share_below(height, own[2], other[2]),
        times_share_below(width, own[3], other[3]),
        width,  # in the place of a turn, which is never stored
    )


@inline
def _rectangle_edges(own: Shape, other: Shape) -> Shape:
    """The lengths of own's left, top, right and bottom edges that are inside the other box.

    Then the intersection's derivative in own's angle.
    """
    # Work in the other box's frame, where that box is a pair of slabs.
    x, y, cos, sin = pose_in(other, own)
    (half_width, half_height), slabs = own[7:9], other[7:9]
    secant, cosecant = 1 / cos, 1 / sin
    down, along = (cosecant, secant), (secant, 0 - cosecant)
    right_x, right_y = half_width * cos, 0 - half_width * sin
    bottom_x, bottom_y = half_height * sin, half_height * cos
    left = _inside((x - right_x, y - right_y), half_height, down, slabs)
    right = _inside((x + right_x, y + right_y), half_height, down, slabs)
    top = _inside((x - bottom_x, y - bottom_y), half_width, along, slabs)
    bottom = _inside((x + bottom_x, y + bottom_y), half_width, along, slabs)
    return left[0], top[0], right[0], bottom[0], (right[1] - left[1]) + (top[1] - bottom[1])


@inline
def _inside(middle: Shape, half_length: Vector, reciprocals: Shape, slabs: Shape) -> Shape:
    """The length of an edge's part that is in both slabs, and its moment about `middle`.

    `reciprocals` are those of the edge's direction.
    """
    low, high, share = 0 - half_length, half_length, half_length * 0 + 1
    for axis in range(2):
        offset, reciprocal, half = middle[axis], reciprocals[axis], slabs[axis]
        crosses = magnitude(reciprocal) < np.inf
        first, second = (0 - half - offset) * reciprocal, (half - offset) * reciprocal
        low = where(crosses, maximum(low, minimum(first, second)), low)
        high = where(crosses, minimum(high, maximum(first, second)), high)
        share = where(crosses, share, times_share_below(share, magnitude(offset), half))
    length = maximum(high - low, 0) * share
    return length, where(high > low, length * ((low + high) * 0.5), 0)


@inline
def _probiou_gradient(own: Shape, other: Shape) -> tuple[Gradient, Vector]:
    pair = pair_of(own, other)
    scale, cos, sin, mismatch, one, two, exponent = pair
    root = square_root(1 + mismatch)
    coefficient, hellinger = exp(exponent) / root, hellinger_distance(pair, root)
    factor = coefficient / (2 * hellinger * (1 + mismatch))
    by_mismatch, by_squared = (-0.5 - exponent) * factor, -0.75 * factor

    # The derivatives of E and S in log a1 and log b1 are even + odd and even - odd.
    (a1, b1), (a2, b2) = own[7:9], other[7:9]
    aligned, crossed = (a1 * b2 - a2 * b1) * scale, (a1 * a2 - b1 * b2) * scale
    even = (a1 * b1 - a2 * b2) * scale * ((a1 * b1 + a2 * b2) * scale * by_mismatch)
    even = even - (two[0] * two[0] + two[1] * two[1]) * by_squared
    odd = aligned * ((a1 * b2 + a2 * b1) * scale) * (cos * cos)
    odd += crossed * ((a1 * a2 + b1 * b2) * scale) * (sin * sin)
    odd = odd * by_mismatch + (one[1] * one[1] - one[0] * one[0]) * by_squared
    turn = cos * sin * (crossed * crossed - aligned * aligned) * by_mismatch
    turn += one[0] * one[1] * (a1 / b1 - b1 / a1) * by_squared
    x, y = two[0] * (b2 * scale), two[1] * (a2 * scale)
    gradient = (
        (one[0] * (b1 * scale) + (x * cos - y * sin)) * (2 * by_squared),
        (one[1] * (a1 * scale) + (y * cos + x * sin)) * (2 * by_squared),
        (even + odd) / (2 * a1),
        (even - odd) / (2 * b1),
        2 * turn,
    )
    # This is NaN for equal boxes, and also where a term overflows: both get no gradient.
    total = (gradient[0] + gradient[1]) + (gradient[2] + gradient[3]) + gradient[4]
    return gradient, magnitude(total) < np.inf

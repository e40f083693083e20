"""The generalised, distance and complete IoU. The twin of ``raw_kernels/penalised_iou.cuh``."""

import math
from typing import Any

from cuvision._core.boxes import COMPLETE, GENERALIZED, Comparison
from cuvision._cpu.boxes import Shape, intersection, ratio_or_zero
from cuvision._cpu.functions import arctan2, epsilon
from cuvision._cpu.jit import inline
from cuvision._cpu.shapes import area_of
from cuvision._cpu.simd import (
    Vector,
    cast,
    every,
    magnitude,
    maximum,
    minimum,
    where,
    where_each,
)

# Only inverted boxes come near this penalty, since their hull can be far smaller than they are.
_MOST_PENALTY = 1e38


@inline
def slant_of(boxes: Shape) -> Vector:
    """The angle of a box's diagonal from the vertical. Halved sides cannot overflow."""
    width, height = boxes[2] * 0.5 - boxes[0] * 0.5, boxes[3] * 0.5 - boxes[1] * 0.5
    tangent = where(width == 0, width, width / height)
    return arctan2(tangent, width * 0 + 1)


@inline
def less_penalty(first: Shape, second: Shape, slant: Vector, comparison: Comparison) -> Vector:
    """`slant`, the angle between the boxes' diagonals, counts for the complete IoU alone."""
    eps = cast(comparison.eps, slant)
    shared, union, part, whole = _terms(first, second, comparison.metric, eps)
    iou, penalty = shared / union, part / whole
    # One test finds a division by zero, an overflow, or a penalty that is out of range.
    if not every(magnitude(penalty + (iou + union + whole) * 0) < _MOST_PENALTY):
        iou, penalty = _guarded_ratios(first, second, comparison.metric, eps)
    result = iou - penalty
    if comparison.metric == COMPLETE:
        unlike = slant * slant * (4 / math.pi**2)
        result = result - ratio_or_zero(unlike, 1 - iou + unlike + eps) * unlike
    return result


@inline
def _guarded_ratios(first: Shape, second: Shape, metric: int, eps: Any) -> tuple[Vector, Vector]:
    """The IoU and the penalty: finite for finite boxes, and NaN for others."""
    terms = _terms(first, second, metric, eps)
    # No ratio depends on the scale, and at this one no product of finite sides overflows.
    scale = cast(2.0**-68 if epsilon(eps) > 1e-10 else 2.0**-516, eps)
    rescaled = _terms(_scaled(first, scale), _scaled(second, scale), metric, eps * scale * scale)
    fits = (terms[1] + terms[2] + terms[3]) * 0 == 0
    shared, union, part, whole = where_each(fits, terms, rescaled)
    penalty = maximum(minimum(ratio_or_zero(part, whole), _MOST_PENALTY), -_MOST_PENALTY)
    return ratio_or_zero(shared, union) + union * 0, penalty


@inline
def _terms(first: Shape, second: Shape, metric: int, eps: Any) -> Shape:
    """The IoU's numerator and denominator, and then the penalty's."""
    shared = intersection(first, second)
    union = area_of(first) + area_of(second) - shared
    width = maximum(maximum(first[2], second[2]) - minimum(first[0], second[0]), 0)
    height = maximum(maximum(first[3], second[3]) - minimum(first[1], second[1]), 0)
    if metric == GENERALIZED:
        return shared, union, width * height - union, width * height
    # Differences first: they are exact for boxes near each other, however far from the origin.
    across = ((first[0] - second[0]) + (first[2] - second[2])) * 0.5
    down = ((first[1] - second[1]) + (first[3] - second[3])) * 0.5
    return shared, union, across * across + down * down, width * width + height * height + eps


@inline
def _scaled(boxes: Shape, scale: Any) -> Shape:
    return boxes[0] * scale, boxes[1] * scale, boxes[2] * scale, boxes[3] * scale

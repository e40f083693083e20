"""The generalised, distance and complete IoU. The twin of ``penalised_iou.cuh``."""

import math
from typing import Any

from cuvision._cpu.jit import inline
from cuvision._cpu.simd.math import arctan, epsilon
from cuvision._cpu.simd.vectors import (
    Vector,
    all_lanes,
    cast,
    magnitude,
    maximum,
    minimum,
    where,
    where_each,
)
from cuvision._ops.boxes.cpu.any_format import area_of
from cuvision._ops.boxes.cpu.axis_aligned import Shape, intersection, ratio_or_zero
from cuvision._ops.boxes.formats import COMPLETE, GENERALIZED, Comparison

# Only inverted boxes come near this limit: their enclosing box can be far smaller than they are.
MAX_PENALTY = 1e38


@inline
def aspect_angle(boxes: Shape) -> Vector:
    """``atan(width / height)``, or 0 if the width is 0. The sides are halved to avoid overflow."""
    width, height = boxes[2] * 0.5 - boxes[0] * 0.5, boxes[3] * 0.5 - boxes[1] * 0.5
    return arctan(where(width == 0, width, width / height))


@inline
def penalised_iou(
    first: Shape, second: Shape, angle_difference: Vector, comparison: Comparison
) -> Vector:
    """The IoU minus the metric's penalty.

    Only the complete IoU uses `angle_difference`, the difference of the boxes' `aspect_angle`s.
    """
    eps = cast(comparison.eps, angle_difference)
    inter, union, numerator, denominator = _terms(first, second, comparison.metric, eps)
    iou, penalty = inter / union, numerator / denominator
    # One test finds a division by zero, an overflow, or a penalty that is out of range.
    if not all_lanes(magnitude(penalty + (iou + union + denominator) * 0) < MAX_PENALTY):
        iou, penalty = _guarded_ratios(first, second, comparison.metric, eps)
    result = iou - penalty
    if comparison.metric == COMPLETE:
        v = angle_difference * angle_difference * (4 / math.pi**2)
        result = result - ratio_or_zero(v, 1 - iou + v + eps) * v
    return result


@inline
def _guarded_ratios(first: Shape, second: Shape, metric: int, eps: Any) -> tuple[Vector, Vector]:
    """The slow path's IoU and penalty: finite for finite boxes. Other boxes give a NaN IoU."""
    terms = _terms(first, second, metric, eps)
    # The ratios do not depend on scale, and at this scale no product of finite sides overflows.
    scale = cast(2.0**-68 if epsilon(eps) > 1e-10 else 2.0**-516, eps)
    rescaled = _terms(scaled(first, scale), scaled(second, scale), metric, eps * scale * scale)
    fits = (terms[1] + terms[2] + terms[3]) * 0 == 0
    inter, union, numerator, denominator = where_each(fits, terms, rescaled)
    penalty = maximum(minimum(ratio_or_zero(numerator, denominator), MAX_PENALTY), -MAX_PENALTY)
    return ratio_or_zero(inter, union) + union * 0, penalty


@inline
def _terms(first: Shape, second: Shape, metric: int, eps: Any) -> Shape:
    """The intersection, the union, and the penalty's numerator and denominator."""
    inter = intersection(first, second)
    union = area_of(first) + area_of(second) - inter
    width = maximum(maximum(first[2], second[2]) - minimum(first[0], second[0]), 0)
    height = maximum(maximum(first[3], second[3]) - minimum(first[1], second[1]), 0)
    if metric == GENERALIZED:
        return inter, union, width * height - union, width * height
    # Subtract before adding: the differences of nearby boxes are exact, even far from the origin.
    dx = ((first[0] - second[0]) + (first[2] - second[2])) * 0.5
    dy = ((first[1] - second[1]) + (first[3] - second[3])) * 0.5
    return inter, union, dx * dx + dy * dy, width * width + height * height + eps


@inline
def scaled(boxes: Shape, scale: Any) -> Shape:
    return boxes[0] * scale, boxes[1] * scale, boxes[2] * scale, boxes[3] * scale

"""Axis-aligned box geometry. ``axis_aligned.cuh`` rounds at the same steps."""

from typing import Any, TypeAlias

from cuvision._core.dtypes import Array
from cuvision._cpu.jit import inline
from cuvision._cpu.simd.memory import gather
from cuvision._cpu.simd.vectors import Vector, cast, fma, maximum, minimum, where
from cuvision._ops.boxes.formats import CXCYWH, IOA, IOS, IOU, XYWH

# Decoded boxes, one in each lane, as a tuple with a vector for each field. The first four fields
# are always x1, y1, x2, y2 of the axis-aligned bounding box.
Shape: TypeAlias = tuple[Any, ...]

BOX_FIELDS = 4


@inline
def cross(first: tuple[Any, Any], second: tuple[Any, Any]) -> Any:
    """The 2-D cross product ``first.x * second.y - first.y * second.x``.

    It is accurate even for nearly parallel vectors, since `fma` recovers a rounding error.
    """
    negated = cast(0, first[1]) - first[1]
    product = first[1] * second[0]
    return fma(first[0], second[1], negated * second[0]) + fma(negated, second[0], product)


@inline
def precedes(first: Shape, second: Shape) -> Vector:
    """``first < second`` in lexicographic order, lane by lane, for two tuples of vectors."""
    is_less = first[-1] < second[-1]
    for field in range(len(first) - 2, -1, -1):
        is_less = (first[field] < second[field]) | (first[field] == second[field]) & is_less
    return is_less


@inline
def read_four(boxes: Array, offsets: Vector, first: int) -> Shape:
    """Gather columns [first, first + 4) of the boxes at the byte offsets `offsets`."""
    step = boxes.strides[-1]
    return (
        gather(boxes, first * step, offsets, 1),
        gather(boxes, (first + 1) * step, offsets, 1),
        gather(boxes, (first + 2) * step, offsets, 1),
        gather(boxes, (first + 3) * step, offsets, 1),
    )


@inline
def read_boxes(boxes: Array, offsets: Vector, box_format: int) -> Shape:
    x, y, third, fourth = read_four(boxes, offsets, 0)
    if box_format == XYWH:
        return x, y, x + third, y + fourth
    if box_format == CXCYWH:
        return x - 0.5 * third, y - 0.5 * fourth, x + 0.5 * third, y + 0.5 * fourth
    return x, y, third, fourth


@inline
def intersection(first: Shape, second: Shape) -> Vector:
    """The area of the intersection of two shapes' bounding boxes."""
    width = minimum(first[2], second[2]) - maximum(first[0], second[0])
    height = minimum(first[3], second[3]) - maximum(first[1], second[1])
    return maximum(width, 0) * maximum(height, 0)


@inline
def ratio_or_zero(numerator: Vector, denominator: Vector) -> Vector:
    return where(denominator == 0, denominator, numerator / denominator)


@inline
def times_share_below(amount: Vector, value: Vector, bound: Vector) -> Vector:
    """`amount` times the derivative of ``minimum(value, bound)`` in `value`.

    A tie counts half, as in torch's and JAX's autograd.
    """
    return where(value < bound, amount, where(value == bound, amount * 0.5, 0))


@inline
def single_area(first_area: Vector, second_area: Vector, metric: int) -> Vector:
    """The divisor of the metrics that do not divide by the union."""
    if metric == IOS:
        return where(first_area != first_area, first_area, minimum(first_area, second_area))
    return first_area if metric == IOA else second_area


@inline
def overlap_ratio(inter: Vector, first_area: Vector, second_area: Vector, metric: int) -> Vector:
    if metric == IOU:
        return ratio_or_zero(inter, first_area + second_area - inter)
    return ratio_or_zero(inter, single_area(first_area, second_area, metric))

"""Axis-aligned box geometry. ``raw_kernels/boxes.cuh`` rounds at the same steps."""

from typing import Any, TypeAlias

from cuvision._core.boxes import CXCYWH, IOS, XYWH
from cuvision._core.dtypes import Array
from cuvision._cpu.jit import inline
from cuvision._cpu.memory import gather
from cuvision._cpu.simd import Vector, cast, fma, maximum, minimum, where

# A vector for each field of some boxes. The first four are always x1, y1, x2, y2 of their hulls.
Shape: TypeAlias = tuple[Any, ...]

BOX_FIELDS = 4


@inline
def cross(first: tuple[Any, Any], second: tuple[Any, Any]) -> Any:
    """Accurate even for nearly parallel vectors: `fma` recovers a product's rounding error."""
    negated = cast(0, first[1]) - first[1]
    product = first[1] * second[0]
    return fma(first[0], second[1], negated * second[0]) + fma(negated, second[0], product)


@inline
def precedes(first: Shape, second: Shape) -> Vector:
    """Compare tuples of vectors as words are compared."""
    is_less = first[-1] < second[-1]
    for field in range(len(first) - 2, -1, -1):
        is_less = (first[field] < second[field]) | (first[field] == second[field]) & is_less
    return is_less


@inline
def read_four(boxes: Array, rows: Vector, first: int) -> Shape:
    """Four columns, from the `first` on, of the boxes that start at the bytes `rows`."""
    step = boxes.strides[-1]
    return (
        gather(boxes, first * step, rows, 1),
        gather(boxes, (first + 1) * step, rows, 1),
        gather(boxes, (first + 2) * step, rows, 1),
        gather(boxes, (first + 3) * step, rows, 1),
    )


@inline
def read_boxes(boxes: Array, rows: Vector, box_format: int) -> Shape:
    x, y, third, fourth = read_four(boxes, rows, 0)
    if box_format == XYWH:
        return x, y, x + third, y + fourth
    if box_format == CXCYWH:
        return x - 0.5 * third, y - 0.5 * fourth, x + 0.5 * third, y + 0.5 * fourth
    return x, y, third, fourth


@inline
def intersection(first: Shape, second: Shape) -> Vector:
    """The area that two hulls share."""
    width = minimum(first[2], second[2]) - maximum(first[0], second[0])
    height = minimum(first[3], second[3]) - maximum(first[1], second[1])
    return maximum(width, 0) * maximum(height, 0)


@inline
def ratio_or_zero(part: Vector, whole: Vector) -> Vector:
    return where(whole == 0, whole, part / whole)


@inline
def overlap_ratio(shared: Vector, first_area: Vector, second_area: Vector, metric: int) -> Vector:
    if metric == IOS:
        is_nan = first_area != first_area
        return ratio_or_zero(shared, where(is_nan, first_area, minimum(first_area, second_area)))
    return ratio_or_zero(shared, first_area + second_area - shared)

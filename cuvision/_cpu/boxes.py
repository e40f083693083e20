"""Axis-aligned box geometry. ``raw_kernels/boxes.cuh`` rounds at the same steps."""

from typing import Any, TypeAlias

from cuvision._core.boxes import CXCYWH, IOS, XYWH
from cuvision._core.dtypes import Array
from cuvision._cpu.jit import inline
from cuvision._cpu.memory import gather
from cuvision._cpu.simd import Vector, maximum, minimum

# x1, y1, x2, y2, each a scalar or a vector.
Corners: TypeAlias = tuple[Any, Any, Any, Any]


@inline
def read_corners(boxes: Array, indices: Vector, box_format: int) -> Corners:
    """The corners of a vector of rows of [N, 4] boxes."""
    rows, step = indices * boxes.strides[0], boxes.strides[1]
    x, y = gather(boxes, 0, rows, 1), gather(boxes, step, rows, 1)
    third, fourth = gather(boxes, 2 * step, rows, 1), gather(boxes, 3 * step, rows, 1)
    if box_format == XYWH:
        return x, y, x + third, y + fourth
    if box_format == CXCYWH:
        return x - 0.5 * third, y - 0.5 * fourth, x + 0.5 * third, y + 0.5 * fourth
    return x, y, third, fourth


@inline
def area_of(box: Corners) -> Any:
    return (box[2] - box[0]) * (box[3] - box[1])


@inline
def intersection(first: Corners, second: Corners) -> Vector:
    width = minimum(first[2], second[2]) - maximum(first[0], second[0])
    height = minimum(first[3], second[3]) - maximum(first[1], second[1])
    return maximum(width, 0) * maximum(height, 0)


@inline
def overlap(shared: Vector, first_area: Vector, second_area: Vector, metric: int) -> Vector:
    if metric == IOS:
        return shared / minimum(first_area, second_area)
    return shared / (first_area + second_area - shared)

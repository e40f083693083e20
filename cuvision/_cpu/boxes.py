"""Axis-aligned box geometry. ``raw_kernels/boxes.cuh`` rounds at the same steps."""

from typing import Any, TypeAlias

import numpy as np

from cuvision._core.boxes import CXCYWH, IOS, XYWH
from cuvision._core.dtypes import Array
from cuvision._cpu.jit import inline
from cuvision._cpu.memory import peek
from cuvision._cpu.simd import Vector, maximum, minimum

# x1, y1, x2, y2, each a scalar or a vector.
Corners: TypeAlias = tuple[Any, Any, Any, Any]

_HALF = np.float32(0.5)


@inline
def read_corners(boxes: Array, index: int, box_format: int) -> Corners:
    x, y = peek(boxes, (index, 0)), peek(boxes, (index, 1))
    third, fourth = peek(boxes, (index, 2)), peek(boxes, (index, 3))
    if box_format == XYWH:
        return x, y, x + third, y + fourth
    if box_format == CXCYWH:
        return x - _HALF * third, y - _HALF * fourth, x + _HALF * third, y + _HALF * fourth
    return x, y, third, fourth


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

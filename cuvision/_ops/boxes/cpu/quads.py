"""Convex quadrilaterals. The twin of ``quads.cuh``, which explains the method."""

import numpy as np

from cuvision._core.dtypes import Array
from cuvision._cpu.jit import inline
from cuvision._cpu.simd.math import epsilon
from cuvision._cpu.simd.vectors import Vector, cast, magnitude, maximum, minimum, where, where_each
from cuvision._ops.boxes.cpu.axis_aligned import Shape, cross, precedes, read_four

# The bounding box (4), the area, and the two ends of each diagonal (8).
QUAD_FIELDS = 13


@inline
def _in_order(first: Shape, second: Shape) -> Shape:
    """Concatenate two tuples of vectors, with the lexicographically smaller first in each lane."""
    return where_each(precedes(second, first), second + first, first + second)  # type: ignore[no-any-return]


@inline
def read_quads(boxes: Array, offsets: Vector, box_format: int) -> Shape:
    front, back = read_four(boxes, offsets, 0), read_four(boxes, offsets, 4)
    # Sort the diagonals and their ends, so that the winding and the first corner do not matter.
    ends = _in_order(_in_order(front[:2], back[:2]), _in_order(front[2:], back[2:]))
    x0, y0, x2, y2, x1, y1, x3, y3 = ends
    area = magnitude(cross((x2 - x0, y2 - y0), (x3 - x1, y3 - y1))) * 0.5
    is_valid = (area > 0) & (area < np.inf)
    return (
        where(is_valid, x0, np.inf), minimum(minimum(y0, y1), minimum(y2, y3)),
        where(is_valid, maximum(x2, x3), -np.inf), maximum(maximum(y0, y1), maximum(y2, y3)),
        where(is_valid, area, cast(0, area)), x0, y0, x2, y2, x1, y1, x3, y3,
    )  # fmt: skip


@inline
def quad_intersection(small: Shape, large: Shape) -> Vector:
    """The area of the intersection, computed in the basis of the diagonals of `small`."""
    x0, y0, x2, y2, x1, y1, x3, y3 = small[5:]
    first, second, side = (x2 - x0, y2 - y0), (x3 - x1, y3 - y1), (x1 - x0, y1 - y0)
    scale = 1 / cross(first, second)
    split_x, top = minimum(maximum(cross(side, second) * scale, 0), 1), cross(first, side) * scale
    xs, ys = (large[5], large[9], large[7], large[11]), (large[6], large[10], large[8], large[12])
    total = start_x = start_y = split_x * 0
    for corner in range(-1, 4):
        offset = (xs[corner] - x0, ys[corner] - y0)
        x, y = cross(offset, second) * scale, cross(first, offset) * scale
        if corner >= 0:
            slope = (y - start_y) / (x - start_x)
            total += _edge_integral((start_x, x), start_y, slope, split_x, top)
            total = total - _edge_integral(
                (1 - start_x, 1 - x), start_y, 0 - slope, 1 - split_x, top
            )
        start_x, start_y = x, y
    # If the area is within rounding error of 0, the diagonals are parallel and form no basis.
    noise = (magnitude(first[0] * second[1]) + magnitude(first[1] * second[0])) * epsilon(scale) * 8
    return where(small[4] > noise, magnitude(total) * small[4] * 2, 0)


@inline
def _edge_integral(
    xs: Shape, start_y: Vector, slope: Vector, length: Vector, top: Vector
) -> Vector:
    """The integral of y dx along an edge that is clamped into a triangle.

    The edge runs from (xs[0], start_y) to x = xs[1]. The triangle's corners are (0, 0),
    (length, top) and (length, top + 1).
    """
    start, end = minimum(maximum(xs[0], 0), length), minimum(maximum(xs[1], 0), length)
    first, last = (start - xs[0]) * slope + start_y, (end - xs[0]) * slope + start_y
    start_height, height_change = minimum(start / length, 1), maximum((end - start) / length, -1)
    start_depth, depth_change = first - top * start_height, last - first - top * height_change
    meets_top = minimum(maximum((0 - start_depth) / depth_change, 0), 1)
    meets_bottom = minimum(
        maximum((start_height - start_depth) / (depth_change - height_change), 0), 1
    )
    stops = (minimum(meets_top, meets_bottom), maximum(meets_top, meets_bottom), length * 0 + 1)
    mean = done = length * 0
    for stop in stops:
        middle = (done + stop) * 0.5
        height = start_height + height_change * middle
        mean += (stop - done) * (
            top * height + minimum(maximum(start_depth + depth_change * middle, 0), height)
        )
        done = stop
    return (end - start) * mean

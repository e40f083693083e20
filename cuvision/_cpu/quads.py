"""Convex quadrilaterals. The twin of ``raw_kernels/quads.cuh``, which explains the method."""

import numpy as np

from cuvision._core.dtypes import Array
from cuvision._cpu.boxes import Shape, cross, precedes, read_four
from cuvision._cpu.functions import epsilon
from cuvision._cpu.jit import inline
from cuvision._cpu.simd import Vector, cast, magnitude, maximum, minimum, where, where_each

# The hull and the area; then the two ends of one diagonal, and those of the other.
QUAD_FIELDS = 13


@inline
def _in_order(first: Shape, second: Shape) -> Shape:
    return where_each(precedes(second, first), second + first, first + second)  # type: ignore[no-any-return]


@inline
def read_quads(boxes: Array, rows: Vector, box_format: int) -> Shape:
    front, back = read_four(boxes, rows, 0), read_four(boxes, rows, 4)
    # One form for each quadrilateral, whatever its winding and its first corner.
    ends = _in_order(_in_order(front[:2], back[:2]), _in_order(front[2:], back[2:]))
    x0, y0, x2, y2, x1, y1, x3, y3 = ends
    area = magnitude(cross((x2 - x0, y2 - y0), (x3 - x1, y3 - y1))) * 0.5
    counts = (area > 0) & (area < np.inf)
    return (
        where(counts, x0, np.inf), minimum(minimum(y0, y1), minimum(y2, y3)),
        where(counts, maximum(x2, x3), -np.inf), maximum(maximum(y0, y1), maximum(y2, y3)),
        where(counts, area, cast(0, area)), x0, y0, x2, y2, x1, y1, x3, y3,
    )  # fmt: skip


@inline
def shared_by_quads(small: Shape, large: Shape) -> Vector:
    x0, y0, x2, y2, x1, y1, x3, y3 = small[5:]
    first, second, side = (x2 - x0, y2 - y0), (x3 - x1, y3 - y1), (x1 - x0, y1 - y0)
    scale = 1 / cross(first, second)
    waist, top = minimum(maximum(cross(side, second) * scale, 0), 1), cross(first, side) * scale
    xs, ys = (large[5], large[9], large[7], large[11]), (large[6], large[10], large[8], large[12])
    total = start_x = start_y = waist * 0
    for corner in range(-1, 4):
        offset = (xs[corner] - x0, ys[corner] - y0)
        x, y = cross(offset, second) * scale, cross(first, offset) * scale
        if corner >= 0:
            slope = (y - start_y) / (x - start_x)
            total += _under_wedge((start_x, x), start_y, slope, waist, top)
            total = total - _under_wedge((1 - start_x, 1 - x), start_y, 0 - slope, 1 - waist, top)
        start_x, start_y = x, y
    # The diagonals of a sliver that is all rounding noise make no frame.
    noise = (magnitude(first[0] * second[1]) + magnitude(first[1] * second[0])) * epsilon(scale) * 8
    return where(small[4] > noise, magnitude(total) * small[4] * 2, 0)


@inline
def _under_wedge(xs: Shape, start_y: Vector, slope: Vector, length: Vector, top: Vector) -> Vector:
    """The integral of an edge, clamped to the triangle (0, 0), (length, top), (length, top + 1)."""
    start, end = minimum(maximum(xs[0], 0), length), minimum(maximum(xs[1], 0), length)
    first, last = (start - xs[0]) * slope + start_y, (end - xs[0]) * slope + start_y
    opening, widening = minimum(start / length, 1), maximum((end - start) / length, -1)
    above, rise = first - top * opening, last - first - top * widening
    meets_top = minimum(maximum((0 - above) / rise, 0), 1)
    meets_bottom = minimum(maximum((opening - above) / (rise - widening), 0), 1)
    stops = (minimum(meets_top, meets_bottom), maximum(meets_top, meets_bottom), length * 0 + 1)
    mean = done = length * 0
    for stop in stops:
        middle = (done + stop) * 0.5
        height = opening + widening * middle
        mean += (stop - done) * (top * height + minimum(maximum(above + rise * middle, 0), height))
        done = stop
    return (end - start) * mean

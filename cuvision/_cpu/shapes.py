"""Boxes of any format, a vector of them at a time. The twin of ``raw_kernels/shapes.cuh``.

The three kinds of `Shape` differ in their number of fields. numba settles a test of a tuple's
length before it types the branches, so a kernel holds the code of its own kind alone.
"""

from typing import Any

from cuvision._core.boxes import IOS, WIDTHS
from cuvision._cpu.boxes import BOX_FIELDS, Shape, intersection, overlap_ratio, precedes, read_boxes
from cuvision._cpu.functions import epsilon
from cuvision._cpu.jit import chooser, inline
from cuvision._cpu.quads import QUAD_FIELDS, read_quads, shared_by_quads
from cuvision._cpu.rectangles import RECTANGLE_FIELDS, read_rectangles, shared_by_rectangles
from cuvision._cpu.simd import Vector, cast, mask_bits, minimum, where, where_each

LANES = 16
# For each format.
FIELDS = [{4: BOX_FIELDS, 5: RECTANGLE_FIELDS, 8: QUAD_FIELDS}[width] for width in WIDTHS]
SLACK = 0.999  # keeps a bound on an overlap clear of rounding in the overlap itself

# By number of fields: read(boxes, rows, box_format), for boxes that start at the bytes `rows`.
reader_for = chooser(
    {BOX_FIELDS: read_boxes, RECTANGLE_FIELDS: read_rectangles, QUAD_FIELDS: read_quads}
)


@inline
def area_of(shape: Shape) -> Vector:
    if len(shape) == BOX_FIELDS:
        return (shape[2] - shape[0]) * (shape[3] - shape[1])
    return shape[4]


@inline
def overlap(first: Shape, second: Shape, metric: int, threshold: Any, wanted: int) -> Vector:
    """IoU or IoS. It may be given as 0 where it is not above `threshold`, or not `wanted`.

    `wanted` has a bit for each lane.
    """
    hulls_share = intersection(first, second)
    if len(first) == BOX_FIELDS:
        return overlap_ratio(hulls_share, area_of(first), area_of(second), metric)

    most = minimum(hulls_share, minimum(first[4], second[4]))
    is_near = overlap_ratio(most, first[4], second[4], metric) > cast(threshold * SLACK, most)
    if not mask_bits(is_near) & wanted:
        return where(is_near, cast(0, most), 0)
    # Work in the frame of the smaller, and break ties so that the arguments' order never matters.
    is_swapped = precedes(second[4:], first[4:])
    small, large = where_each(is_swapped, second, first), where_each(is_swapped, first, second)
    if len(first) == RECTANGLE_FIELDS:
        shared = shared_by_rectangles(small, large)
    else:
        shared = shared_by_quads(small, large)
    # Within rounding of none or all of the smaller box is none or all of it.
    area, noise = small[4], small[4] * epsilon(most) * 4
    shared = where(
        precedes(small[4:], large[4:]), where(shared >= area - noise, area, shared), area
    )
    ratio = shared / area if metric == IOS else shared / (large[4] + (area - shared))
    return where(is_near & (shared > noise), ratio, 0)

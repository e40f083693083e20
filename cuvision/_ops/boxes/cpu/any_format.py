"""Reading and comparing vectors of boxes in any format. The twin of ``any_format.cuh``.

The four kinds of `Shape` (axis-aligned box, rotated rectangle, quadrilateral and Gaussian) differ
in their number of fields. numba prunes a branch on a tuple's length before type inference, so a
kernel compiles only the code for its kind.
"""

from typing import Any

from cuvision._cpu.jit import chooser, inline
from cuvision._cpu.simd.math import epsilon
from cuvision._cpu.simd.vectors import Vector, cast, mask_bits, minimum, where, where_each
from cuvision._ops.boxes.cpu.axis_aligned import (
    BOX_FIELDS,
    Shape,
    intersection,
    overlap_ratio,
    precedes,
    read_boxes,
    single_area,
)
from cuvision._ops.boxes.cpu.gaussians import GAUSSIAN_FIELDS, probiou, read_gaussians
from cuvision._ops.boxes.cpu.quads import QUAD_FIELDS, quad_intersection, read_quads
from cuvision._ops.boxes.cpu.rotated import (
    RECTANGLE_FIELDS,
    read_rectangles,
    rectangle_intersection,
)
from cuvision._ops.boxes.formats import IOU, PROBIOU, WIDTHS

LANES = 16
_FIELDS_BY_WIDTH = {4: BOX_FIELDS, 5: RECTANGLE_FIELDS, 8: QUAD_FIELDS}
SLACK = 0.999  # lowers a pruning threshold, so that rounding never prunes an overlap above it

# ``reader_for(fields)(boxes, offsets, box_format)`` reads a `Shape`. Each lane of `offsets` is the
# byte offset of one box.
reader_for = chooser(
    {
        BOX_FIELDS: read_boxes,
        RECTANGLE_FIELDS: read_rectangles,
        QUAD_FIELDS: read_quads,
        GAUSSIAN_FIELDS: read_gaussians,
    }
)


def fields_for(box_format: int, metric: int) -> int:
    """The number of fields in the `Shape` that serves this format and metric."""
    return GAUSSIAN_FIELDS if metric == PROBIOU else _FIELDS_BY_WIDTH[WIDTHS[box_format]]


@inline
def area_of(shape: Shape) -> Vector:
    if len(shape) == BOX_FIELDS:
        return (shape[2] - shape[0]) * (shape[3] - shape[1])
    return shape[4]


@inline
def overlap(first: Shape, second: Shape, metric: int, threshold: Any, needed_lanes: int) -> Vector:
    """The overlap of `first` and `second`, lane by lane.

    To save work, the result may be 0 in a lane whose overlap is not above `threshold`, or whose bit
    is clear in the mask `needed_lanes`.
    """
    if len(first) == GAUSSIAN_FIELDS:
        return probiou(first, second)
    bounds_inter = intersection(first, second)
    if len(first) == BOX_FIELDS:
        return overlap_ratio(bounds_inter, area_of(first), area_of(second), metric)

    # The bounding boxes give an upper bound on the overlap, which rules out most pairs.
    max_inter = minimum(bounds_inter, minimum(first[4], second[4]))
    max_overlap = overlap_ratio(max_inter, first[4], second[4], metric)
    may_exceed = max_overlap > cast(threshold * SLACK, max_inter)
    if not mask_bits(may_exceed) & needed_lanes:
        return where(may_exceed, cast(0, max_inter), 0)
    # Work in the smaller box's frame. Break ties on the other fields, so the result is symmetric.
    is_swapped = precedes(second[4:], first[4:])
    small, large = where_each(is_swapped, second, first), where_each(is_swapped, first, second)
    if len(first) == RECTANGLE_FIELDS:
        inter = rectangle_intersection(small, large)
    else:
        inter = quad_intersection(small, large)
    # Snap an intersection that is within rounding error of 0 or of the smaller box's area.
    area, noise = small[4], small[4] * epsilon(max_inter) * 4
    inter = where(precedes(small[4:], large[4:]), where(inter >= area - noise, area, inter), area)
    union = large[4] + (area - inter)
    ratio = inter / (union if metric == IOU else single_area(first[4], second[4], metric))
    return where(may_exceed & (inter > noise), ratio, 0)

"""Rotated rectangles. The twin of ``rotated.cuh``, which explains the method."""

import numpy as np

from cuvision._core.dtypes import Array
from cuvision._cpu.jit import inline
from cuvision._cpu.simd.math import cos_sin, epsilon, wrap_degrees
from cuvision._cpu.simd.memory import gather
from cuvision._cpu.simd.vectors import Vector, cast, magnitude, maximum, minimum, where
from cuvision._ops.boxes.cpu.axis_aligned import Shape, read_four
from cuvision._ops.boxes.formats import CXCYWH, CXCYWHR, XYWHR, XYXY

# The bounding box (4) and the area; x, y, half the width, half the height and the angle; the
# angle's cosine and sine; and the centre's offset from (x, y), along the width and the height.
RECTANGLE_FIELDS = 14


@inline
def read_sized(boxes: Array, offsets: Vector, box_format: int) -> Shape:
    """x, y, width, height and angle, from any format but four corners."""
    x, y, width, height = read_four(boxes, offsets, 0)
    if box_format in (CXCYWHR, XYWHR):
        return x, y, width, height, gather(boxes, 4 * boxes.strides[-1], offsets, 1)
    if box_format == XYXY:
        width, height = width - x, height - y
    return x, y, width, height, x * 0


@inline
def is_centred(box_format: int) -> bool:
    """Whether a format's (x, y) is the centre, and not the first corner."""
    return box_format in (CXCYWH, CXCYWHR)


@inline
def read_rectangles(boxes: Array, offsets: Vector, box_format: int) -> Shape:
    x, y, width, height, degrees = read_sized(boxes, offsets, box_format)
    angle = wrap_degrees(degrees)
    cos, sin = cos_sin(angle, 0)
    area, half_width, half_height = width * height, width * 0.5, height * 0.5
    from_corner = 0 if is_centred(box_format) else 1
    along, across = half_width * from_corner, half_height * from_corner

    centre_x, centre_y = x + (along * cos + across * sin), y + (across * cos - along * sin)
    # Pad the bounding box against rounding, even for a box smaller than its coordinates' ulp.
    slack = (magnitude(x) + magnitude(y) + width + height) * epsilon(x) * 2
    radius_x = half_width * magnitude(cos) + half_height * magnitude(sin) + slack
    radius_y = half_width * magnitude(sin) + half_height * magnitude(cos) + slack
    is_valid = (width > 0) & (area > 0) & (area + radius_x < np.inf)
    radius_x, area = where(is_valid, radius_x, -np.inf), where(is_valid, area, cast(0, area))
    return (
        centre_x - radius_x, centre_y - radius_y, centre_x + radius_x, centre_y + radius_y, area,
        x, y, half_width, half_height, angle, cos, sin, along, across,
    )  # fmt: skip


@inline
def pose_in(frame: Shape, box: Shape) -> Shape:
    """`box`'s centre (x, y), cosine and sine, in the frame where `frame` is centred and upright."""
    frame_cos, frame_sin, frame_along, frame_across = frame[10:14]
    along, across = box[12:14]
    cos, sin = cos_sin(box[9], frame[9])
    x, y = box[5] - frame[5], box[6] - frame[6]
    return (
        x * frame_cos - y * frame_sin + (along * cos + across * sin - frame_along),
        x * frame_sin + y * frame_cos + (across * cos - along * sin - frame_across),
        cos,
        sin,
    )


@inline
def rectangle_intersection(small: Shape, large: Shape) -> Vector:
    """The area of the intersection, computed in the frame where `small` is centred and upright."""
    x, y, cos, sin = pose_in(small, large)
    (right, bottom), (half_width, half_height) = small[7:9], large[7:9]
    left, top = 0 - right, 0 - bottom
    # Half of the current edge and half of the next edge, as vectors.
    half_edge = half_width * cos, 0 - half_width * sin
    half_next = half_height * sin, half_height * cos
    slope, next_slope = (0 - sin) / cos, cos / sin
    start_x = minimum(maximum(x - (half_edge[0] + half_next[0]), left), right)
    inter = right * 0
    for _ in range(4):
        # The edge's midpoint is the centre (x, y) minus `half_next`.
        end_x = minimum(maximum(x + (half_edge[0] - half_next[0]), left), right)
        first = (start_x - (x - half_next[0])) * slope + (y - half_next[1])
        last = (end_x - (x - half_next[0])) * slope + (y - half_next[1])
        entry, exit = minimum(maximum(first, top), bottom), minimum(maximum(last, top), bottom)
        exit_weight = minimum(maximum((last - (entry + exit) * 0.5) / (last - first), 0), 1)
        inter += (start_x - end_x) * (entry + (exit - entry) * exit_weight)
        half_edge, half_next = half_next, (0 - half_edge[0], 0 - half_edge[1])
        start_x, slope, next_slope = end_x, next_slope, slope
    return inter

"""Rotated rectangles. The twin of ``raw_kernels/rectangles.cuh``, which explains the method."""

import numpy as np

from cuvision._core.boxes import XYWHR
from cuvision._core.dtypes import Array
from cuvision._cpu.boxes import Shape, read_four
from cuvision._cpu.functions import cos_sin, epsilon, within_a_turn
from cuvision._cpu.jit import inline
from cuvision._cpu.memory import gather
from cuvision._cpu.simd import Vector, cast, magnitude, maximum, minimum, where

# The hull and the area; then x, y, half the width, half the height and the angle; its cosine and
# sine; and how far the centre is from (x, y), along the width and across it.
RECTANGLE_FIELDS = 14


@inline
def read_rectangles(boxes: Array, rows: Vector, box_format: int) -> Shape:
    x, y, width, height = read_four(boxes, rows, 0)
    angle = within_a_turn(gather(boxes, 4 * boxes.strides[-1], rows, 1))
    cos, sin = cos_sin(angle, 0)
    area, half_width, half_height = width * height, width * 0.5, height * 0.5
    lead = 1 if box_format == XYWHR else 0
    along, across = half_width * lead, half_height * lead

    centre_x, centre_y = x + (along * cos + across * sin), y + (across * cos - along * sin)
    # Rounding must not shrink the hull, even of a box that is finer than its coordinates.
    slack = (magnitude(x) + magnitude(y) + width + height) * epsilon(x) * 2
    reach_x = half_width * magnitude(cos) + half_height * magnitude(sin) + slack
    reach_y = half_width * magnitude(sin) + half_height * magnitude(cos) + slack
    counts = (width > 0) & (area > 0) & (area + reach_x < np.inf)
    reach_x, area = where(counts, reach_x, -np.inf), where(counts, area, cast(0, area))
    return (
        centre_x - reach_x, centre_y - reach_y, centre_x + reach_x, centre_y + reach_y, area,
        x, y, half_width, half_height, angle, cos, sin, along, across,
    )  # fmt: skip


@inline
def shared_by_rectangles(small: Shape, large: Shape) -> Vector:
    own_x, own_y, right, bottom, own_angle, own_cos, own_sin, own_along, own_across = small[5:]
    x, y, half_width, half_height, angle, _, _, along, across = large[5:]
    left, top = 0 - right, 0 - bottom
    cos, sin = cos_sin(angle, own_angle)
    x, y = x - own_x, y - own_y
    x, y = (
        x * own_cos - y * own_sin + (along * cos + across * sin - own_along),
        x * own_sin + y * own_cos + (across * cos - along * sin - own_across),
    )
    # Half of the edge in hand, and half of the next.
    ahead, aside = (half_width * cos, 0 - half_width * sin), (half_height * sin, half_height * cos)
    slope, next_slope = (0 - sin) / cos, cos / sin
    start_x = minimum(maximum(x - (ahead[0] + aside[0]), left), right)
    shared = right * 0
    for _ in range(4):
        # The middle of the edge is `aside` back from the centre.
        end_x = minimum(maximum(x + (ahead[0] - aside[0]), left), right)
        first = (start_x - (x - aside[0])) * slope + (y - aside[1])
        last = (end_x - (x - aside[0])) * slope + (y - aside[1])
        entry, exit = minimum(maximum(first, top), bottom), minimum(maximum(last, top), bottom)
        risen = minimum(maximum((last - (entry + exit) * 0.5) / (last - first), 0), 1)
        shared += (start_x - end_x) * (entry + (exit - entry) * risen)
        ahead, aside = aside, (0 - ahead[0], 0 - ahead[1])
        start_x, slope, next_slope = end_x, next_slope, slope
    return shared

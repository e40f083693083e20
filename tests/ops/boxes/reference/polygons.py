"""Rotated boxes as polygons, clipped against each other in exact rational arithmetic."""

import math
from fractions import Fraction

import numpy as np


def _cos_sin(degrees):
    quarters = round(degrees / 90)
    rest = math.radians(degrees - 90 * quarters)
    cos, sin = Fraction(math.cos(rest)), Fraction(math.sin(rest))
    return [(cos, sin), (-sin, cos), (-cos, -sin), (sin, -cos)][quarters % 4]


def corners_of(box, fmt):
    """In the order of xyxyxyxy."""
    numbers = [Fraction(float(number)) for number in box]
    if fmt == "xyxyxyxy":
        return list(zip(numbers[::2], numbers[1::2], strict=True))
    x, y, width, height, degrees = numbers
    cos, sin = _cos_sin(degrees)
    pivot = Fraction(fmt == "cxcywhr", 2)
    offsets = [
        ((u - pivot) * width, (v - pivot) * height) for u, v in [(0, 0), (1, 0), (1, 1), (0, 1)]
    ]
    return [(x + u * cos + v * sin, y - u * sin + v * cos) for u, v in offsets]


def _edges(polygon):
    return zip(polygon, polygon[1:] + polygon[:1], strict=True)


def signed_area(polygon):
    return sum(x * next_y - next_x * y for (x, y), (next_x, next_y) in _edges(polygon)) / 2


def polygon_of(box, fmt):
    """Wound so that its area is positive. An improper box has no corners."""
    box = box.astype(np.float64)
    if not np.isfinite(box).all() or (len(box) == 5 and min(box[2:4]) <= 0):
        return []
    corners = corners_of(box, fmt)
    area = signed_area(corners)
    return corners if area > 0 else corners[::-1] if area else []


def overlap(first, second, metric="iou"):
    if not (first and second):
        return 0.0
    inside = first
    for (x1, y1), (x2, y2) in _edges(second):
        depths = [(x2 - x1) * (y - y1) - (y2 - y1) * (x - x1) for x, y in inside]
        clipped = []
        for ((x, y), depth), ((next_x, next_y), next_depth) in _edges(
            list(zip(inside, depths, strict=True))
        ):
            if depth >= 0:
                clipped.append((x, y))
            if depth * next_depth < 0:
                share = depth / (depth - next_depth)
                clipped.append((x + share * (next_x - x), y + share * (next_y - y)))
        inside = clipped
    shared, areas = signed_area(inside), (signed_area(first), signed_area(second))
    return float(shared / {"iou": sum(areas) - shared, "ios": min(areas), "ioa": areas[0]}[metric])


def hulls_of(shapes):
    corners = np.array([shape or [(np.nan, np.nan)] * 4 for shape in shapes], np.float64)
    return corners.reshape(-1, 4, 2).min(axis=1), corners.reshape(-1, 4, 2).max(axis=1)


def overlaps_with(shapes, hulls, metric, index, wanted):
    low, high = hulls
    result = np.zeros(len(shapes))
    for other in np.flatnonzero(wanted & ((low <= high[index]) & (high >= low[index])).all(axis=1)):
        result[other] = overlap(shapes[index], shapes[other], metric)
    return result

"""Boxes as Gaussians, for ProbIoU. The twin of ``gaussians.cuh``, which explains the method."""

from typing import NamedTuple

import numpy as np

from cuvision._core.dtypes import Array
from cuvision._cpu.jit import inline
from cuvision._cpu.simd.math import exp, expm1
from cuvision._cpu.simd.vectors import Vector, maximum, minimum, square_root, where
from cuvision._ops.boxes.cpu.axis_aligned import Shape
from cuvision._ops.boxes.cpu.rotated import RECTANGLE_FIELDS, read_rectangles
from cuvision._ops.boxes.formats import MIN_PROBIOU

# A rectangle's fields, and then the reciprocal of the square root of its area.
GAUSSIAN_FIELDS = RECTANGLE_FIELDS + 1


@inline
def read_gaussians(boxes: Array, offsets: Vector, box_format: int) -> Shape:
    shape = read_rectangles(boxes, offsets, box_format)
    return shape + (1 / square_root(shape[4]),)  # noqa: RUF005 (numba cannot unpack here)


@inline
def _centre_offset(shape: Shape) -> Shape:
    cos, sin, along, across = shape[10:14]
    return along * cos + across * sin, across * cos - along * sin


@inline
def _scaled_offset(shape: Shape, x: Vector, y: Vector, scale: Vector) -> tuple[Vector, Vector]:
    """The offset (x, y) in the box's frame, with each part scaled by the other half side."""
    half_width, half_height, _, cos, sin = shape[7:12]
    return (x * cos - y * sin) * (half_height * scale), (x * sin + y * cos) * (half_width * scale)


class GaussianPair(NamedTuple):
    """The terms that ProbIoU and its gradient share."""

    scale: Vector
    cos: Vector  # of the angle between the boxes
    sin: Vector
    mismatch: Vector  # E
    first_offset: tuple[Vector, Vector]  # the `_scaled_offset` between the centres, in each frame
    second_offset: tuple[Vector, Vector]
    exponent: Vector  # -Q


@inline
def pair_of(first: Shape, second: Shape) -> GaussianPair:
    x1, y1, a1, b1, _, cos1, sin1 = first[5:12]
    x2, y2, a2, b2, _, cos2, sin2 = second[5:12]
    scale = first[14] * second[14] * 2
    cos, sin = cos1 * cos2 + sin1 * sin2, sin1 * cos2 - cos1 * sin2
    by_area = (a1 * b1 - a2 * b2) * scale
    aligned, crossed = (a1 * b2 - a2 * b1) * scale * cos, (a1 * a2 - b1 * b2) * scale * sin
    mismatch = by_area * by_area + (aligned * aligned + crossed * crossed)

    offsets = _centre_offset(first), _centre_offset(second)
    x, y = x1 - x2 + (offsets[0][0] - offsets[1][0]), y1 - y2 + (offsets[0][1] - offsets[1][1])
    one, two = _scaled_offset(first, x, y, scale), _scaled_offset(second, x, y, scale)
    squared = (one[0] * one[0] + one[1] * one[1]) + (two[0] * two[0] + two[1] * two[1])
    return GaussianPair(scale, cos, sin, mismatch, one, two, squared * -0.75 / (1 + mismatch))


@inline
def hellinger_distance(pair: GaussianPair, root: Vector) -> Vector:
    """`root` is the square root of 1 + E."""
    return square_root((pair.mismatch / (root + 1) - expm1(pair.exponent)) / root)


@inline
def probiou(first: Shape, second: Shape) -> Vector:
    pair = pair_of(first, second)
    root = square_root(1 + pair.mismatch)
    result = exp(pair.exponent) / (root + root * hellinger_distance(pair, root))
    is_valid = (first[14] < np.inf) & (second[14] < np.inf)
    return where(is_valid, minimum(maximum(result, MIN_PROBIOU), 1), 0)

"""Moving boxes by matrices. The twin of ``raw_kernels/transform_boxes.cu``."""

import functools
import math
from typing import TypeAlias

import numpy as np

from cuvision._core.boxes import CXCYWH, XYWHR, XYXY
from cuvision._core.devices import broadcast_to
from cuvision._core.dtypes import Array, compute_dtype
from cuvision._core.matrices import Mapping, prepared_on_host
from cuvision._cpu.boxes import Shape, read_boxes, read_four
from cuvision._cpu.functions import arctan2, cos_sin, within_a_turn
from cuvision._cpu.jit import DenseOutput, Input, Static, chooser, inline, kernel
from cuvision._cpu.memory import gather, peek, scatter
from cuvision._cpu.simd import (
    Vector,
    fma,
    lane_numbers,
    magnitude,
    maximum,
    minimum,
    square_root,
    where,
)
from cuvision._cpu.threads import spread

_LANES = 8

Matrix: TypeAlias = tuple[Array, int]  # [B, 9] matrices, and which of them


def transform_boxes(boxes: Array, mapping: Mapping, box_format: int, out: Array) -> None:
    """Fill [B, N, K] `out`. Either the boxes or the matrices may have a batch of 1."""
    batch, count, width = out.shape
    matrices = broadcast_to(prepared_on_host(mapping, compute_dtype(out.dtype)), (batch, 9))
    boxes = broadcast_to(boxes, out.shape)
    work = functools.partial(_transform, boxes, matrices, box_format, out, width)
    spread(work, 0, batch * -(-count // _LANES), 2 * out.size)


@inline
def _times(matrix: Matrix, row: int, x: Vector, y: Vector, one: int) -> Vector:
    """A row of the matrix times (x, y, one): a point for 1, and a direction for 0."""
    matrices, image = matrix
    last = peek(matrices, (image, 3 * row + 2)) * one
    return fma(
        x, peek(matrices, (image, 3 * row)), fma(y, peek(matrices, (image, 3 * row + 1)), last)
    )


@inline
def _moved(matrix: Matrix, x: Vector, y: Vector) -> Shape:
    """The point, and its divisor, whose sign tells the sides of the horizon apart."""
    divisor = _times(matrix, 2, x, y, 1)
    return _times(matrix, 0, x, y, 1) / divisor, _times(matrix, 1, x, y, 1) / divisor, divisor


@inline
def _move_corners(matrix: Matrix, xs: Shape, ys: Shape) -> tuple[Shape, Shape, Vector]:
    """The corners, and where they are finite and on one side of the horizon."""
    x1, y1, w1 = _moved(matrix, xs[0], ys[0])
    x2, y2, w2 = _moved(matrix, xs[1], ys[1])
    x3, y3, w3 = _moved(matrix, xs[2], ys[2])
    x4, y4, w4 = _moved(matrix, xs[3], ys[3])
    is_ahead = minimum(minimum(w1, w2), minimum(w3, w4)) > 0
    is_behind = maximum(maximum(w1, w2), maximum(w3, w4)) < 0
    zeros = x1 * 0 + y1 * 0 + x2 * 0 + y2 * 0 + x3 * 0 + y3 * 0 + x4 * 0 + y4 * 0
    return (x1, x2, x3, x4), (y1, y2, y3, y4), (is_ahead | is_behind) & (zeros == 0)


@inline
def _move_aligned(boxes: Array, rows: Vector, matrix: Matrix, fmt: int) -> tuple[Shape, Vector]:
    x1, y1, x2, y2 = read_boxes(boxes, rows, fmt)
    xs, ys, is_valid = _move_corners(matrix, (x1, x2, x2, x1), (y1, y1, y2, y2))
    x1 = minimum(minimum(xs[0], xs[1]), minimum(xs[2], xs[3]))
    y1 = minimum(minimum(ys[0], ys[1]), minimum(ys[2], ys[3]))
    x2 = maximum(maximum(xs[0], xs[1]), maximum(xs[2], xs[3]))
    y2 = maximum(maximum(ys[0], ys[1]), maximum(ys[2], ys[3]))
    if fmt == XYXY:
        return (x1, y1, x2, y2), is_valid
    if fmt == CXCYWH:
        return ((x1 + x2) * 0.5, (y1 + y2) * 0.5, x2 - x1, y2 - y1), is_valid
    return (x1, y1, x2 - x1, y2 - y1), is_valid


@inline
def _move_quads(boxes: Array, rows: Vector, matrix: Matrix, fmt: int) -> tuple[Shape, Vector]:
    (x1, y1, x2, y2), (x3, y3, x4, y4) = read_four(boxes, rows, 0), read_four(boxes, rows, 4)
    xs, ys, is_valid = _move_corners(matrix, (x1, x2, x3, x4), (y1, y2, y3, y4))
    return (xs[0], ys[0], xs[1], ys[1], xs[2], ys[2], xs[3], ys[3]), is_valid


@inline
def _turned(matrix: Matrix, centre: Shape, x: Vector, y: Vector) -> Shape:
    """A direction at the moved `centre`, and how fast the divisor changes along it."""
    rate = _times(matrix, 2, x, y, 0)
    across = (_times(matrix, 0, x, y, 0) - centre[0] * rate) / centre[2]
    return across, (_times(matrix, 1, x, y, 0) - centre[1] * rate) / centre[2], rate


@inline
def _move_rotated(boxes: Array, rows: Vector, matrix: Matrix, fmt: int) -> tuple[Shape, Vector]:
    x, y, width, height = read_four(boxes, rows, 0)
    angle = gather(boxes, 4 * boxes.strides[-1], rows, 1)
    cos, sin = cos_sin(within_a_turn(angle), 0)
    if fmt == XYWHR:
        x, y = x + (width * cos + height * sin) * 0.5, y + (height * cos - width * sin) * 0.5
    centre = x, y, divisor = _moved(matrix, x, y)
    along, across = _turned(matrix, centre, cos, 0 - sin), _turned(matrix, centre, sin, cos)
    is_clear = magnitude(along[2] * width) + magnitude(across[2] * height) < magnitude(divisor) * 2

    stretch = square_root(along[0] * along[0] + along[1] * along[1])
    growth = magnitude(along[0] * across[1] - along[1] * across[0])
    width, height = width * stretch, height * where(stretch > 0, growth / stretch, 0)
    turn = arctan2(0 - (cos * along[1] + sin * along[0]), cos * along[0] - sin * along[1])
    angle += turn * (180 / math.pi)
    if fmt == XYWHR:
        cos, sin = cos_sin(within_a_turn(angle), 0)
        x, y = x - (width * cos + height * sin) * 0.5, y - (height * cos - width * sin) * 0.5
    return (x, y, width, height, angle), is_clear & (x * 0 + y * 0 + width * 0 + height * 0 == 0)


_mover_for = chooser({4: _move_aligned, 5: _move_rotated, 8: _move_quads})


@kernel
def _transform(
    boxes: Input, matrices: Input, fmt: int, out: DenseOutput, width: Static, start: int, stop: int
) -> None:
    """Vectors [start, stop) of boxes, counted through the batch."""
    count = out.shape[1]
    for vector in range(start, stop):
        image, first = divmod(vector, (count + _LANES - 1) // _LANES)
        indices = minimum(lane_numbers(_LANES) + first * _LANES, count - 1)
        rows = indices * boxes.strides[1] + image * boxes.strides[0]
        values, is_valid = _mover_for(width)(boxes, rows, (matrices, image), fmt)
        for column in range(width):
            value = where(is_valid, values[column], np.nan)
            scatter(out, (image, 0, column), indices * out.strides[1], value)

"""Moving boxes by matrices. The twin of ``transform_boxes.cu``."""

import functools
import math
from typing import NamedTuple, TypeAlias

import numpy as np

from cuvision._core.devices import broadcast_to, converted
from cuvision._core.dtypes import Array, compute_dtype_for
from cuvision._core.matrices import MatrixTransform, prepare_matrices_on_host
from cuvision._cpu.jit import DenseOutput, Input, Static, chooser, inline, kernel
from cuvision._cpu.simd.math import arctan2, cos_sin, wrap_degrees
from cuvision._cpu.simd.memory import load_scalar, scatter
from cuvision._cpu.simd.vectors import (
    Vector,
    fma,
    lane_numbers,
    magnitude,
    maximum,
    minimum,
    square_root,
    where,
)
from cuvision._cpu.threads import parallel_for
from cuvision._ops.boxes.cpu.axis_aligned import Shape, read_boxes, read_four
from cuvision._ops.boxes.cpu.rotated import is_centred, read_sized
from cuvision._ops.boxes.formats import CXCYWH, XYWHR, XYXY, XYXYXYXY, BoxMove

_LANES = 8

Matrix: TypeAlias = tuple[Array, int]  # [B, 9] matrices, and an index into them


class Move(NamedTuple):
    matrices: Input  # [B, 9]
    clip: Input  # [B, 2] heights and widths, or empty
    source: int
    target: int


def transform_boxes(boxes: Array, mapping: MatrixTransform, move: BoxMove, out: Array) -> None:
    """Fill [B, N, K] `out`. The boxes, the matrices and the sizes may each have a batch of 1."""
    batch, count, width = out.shape
    compute_dtype = compute_dtype_for(out.dtype)
    matrices = broadcast_to(prepare_matrices_on_host(mapping, compute_dtype), (batch, 9))
    if move.clip is None:
        clip = matrices[:0]
    else:
        clip = broadcast_to(converted(move.clip, compute_dtype), (batch, 2))
    boxes = broadcast_to(boxes, (batch, *boxes.shape[1:]))
    prepared = Move(matrices, clip, move.source, move.target)
    work = functools.partial(_transform, boxes, prepared, out, width)
    parallel_for(work, 0, batch * -(-count // _LANES), 2 * out.size)


@inline
def _dot_row(matrix: Matrix, row: int, x: Vector, y: Vector, w: int) -> Vector:
    """A row of the matrix times (x, y, w), where w is 1 for a point and 0 for a direction."""
    matrices, image = matrix
    last = load_scalar(matrices, (image, 3 * row + 2)) * w
    return fma(
        x,
        load_scalar(matrices, (image, 3 * row)),
        fma(y, load_scalar(matrices, (image, 3 * row + 1)), last),
    )


@inline
def move_point(matrix: Matrix, x: Vector, y: Vector) -> Shape:
    """The moved (x, y), and the perspective divisor, whose sign gives the side of the horizon."""
    divisor = _dot_row(matrix, 2, x, y, 1)
    return _dot_row(matrix, 0, x, y, 1) / divisor, _dot_row(matrix, 1, x, y, 1) / divisor, divisor


@inline
def _move_corners(
    boxes: Array, offsets: Vector, matrix: Matrix, fmt: int
) -> tuple[Shape, Shape, Vector]:
    """The moved xs and ys, and whether all four are finite and on one side of the horizon."""
    x1, y1, x2, y2 = read_boxes(boxes, offsets, fmt)
    if fmt == XYXYXYXY:
        x3, y3, x4, y4 = read_four(boxes, offsets, 4)
    else:
        y2, x3, y3, x4, y4 = y1, x2, y2, x1, y2
    x1, y1, w1 = move_point(matrix, x1, y1)
    x2, y2, w2 = move_point(matrix, x2, y2)
    x3, y3, w3 = move_point(matrix, x3, y3)
    x4, y4, w4 = move_point(matrix, x4, y4)
    is_ahead = minimum(minimum(w1, w2), minimum(w3, w4)) > 0
    is_behind = maximum(maximum(w1, w2), maximum(w3, w4)) < 0
    zeros = x1 * 0 + y1 * 0 + x2 * 0 + y2 * 0 + x3 * 0 + y3 * 0 + x4 * 0 + y4 * 0
    return (x1, x2, x3, x4), (y1, y2, y3, y4), (is_ahead | is_behind) & (zeros == 0)


@inline
def _to_aligned(boxes: Array, offsets: Vector, move: Move, image: int) -> tuple[Shape, Vector]:
    xs, ys, is_valid = _move_corners(boxes, offsets, (move.matrices, image), move.source)
    x1 = minimum(minimum(xs[0], xs[1]), minimum(xs[2], xs[3]))
    y1 = minimum(minimum(ys[0], ys[1]), minimum(ys[2], ys[3]))
    x2 = maximum(maximum(xs[0], xs[1]), maximum(xs[2], xs[3]))
    y2 = maximum(maximum(ys[0], ys[1]), maximum(ys[2], ys[3]))
    if len(move.clip):
        height, width = load_scalar(move.clip, (image, 0)), load_scalar(move.clip, (image, 1))
        x1, x2 = minimum(maximum(x1, 0), width), minimum(maximum(x2, 0), width)
        y1, y2 = minimum(maximum(y1, 0), height), minimum(maximum(y2, 0), height)
    if move.target == XYXY:
        return (x1, y1, x2, y2), is_valid
    if move.target == CXCYWH:
        return ((x1 + x2) * 0.5, (y1 + y2) * 0.5, x2 - x1, y2 - y1), is_valid
    return (x1, y1, x2 - x1, y2 - y1), is_valid


@inline
def _to_quads(boxes: Array, offsets: Vector, move: Move, image: int) -> tuple[Shape, Vector]:
    xs, ys, is_valid = _move_corners(boxes, offsets, (move.matrices, image), move.source)
    return (xs[0], ys[0], xs[1], ys[1], xs[2], ys[2], xs[3], ys[3]), is_valid


@inline
def _move_direction(matrix: Matrix, centre: Shape, x: Vector, y: Vector) -> Shape:
    """The Jacobian at a point times the direction (x, y), and the divisor's derivative along it.

    `centre` is what `move_point` returned for that point.
    """
    rate = _dot_row(matrix, 2, x, y, 0)
    across = (_dot_row(matrix, 0, x, y, 0) - centre[0] * rate) / centre[2]
    return across, (_dot_row(matrix, 1, x, y, 0) - centre[1] * rate) / centre[2], rate


@inline
def _to_rotated(boxes: Array, offsets: Vector, move: Move, image: int) -> tuple[Shape, Vector]:
    matrix = move.matrices, image
    x, y, width, height, angle = read_sized(boxes, offsets, move.source)
    cos, sin = cos_sin(wrap_degrees(angle), 0)
    if not is_centred(move.source):
        x, y = x + (width * cos + height * sin) * 0.5, y + (height * cos - width * sin) * 0.5
    centre = x, y, divisor = move_point(matrix, x, y)
    along = _move_direction(matrix, centre, cos, 0 - sin)
    across = _move_direction(matrix, centre, sin, cos)
    spread = magnitude(along[2] * width) + magnitude(across[2] * height)
    avoids_horizon = spread < magnitude(divisor) * 2

    stretch = square_root(along[0] * along[0] + along[1] * along[1])
    growth = magnitude(along[0] * across[1] - along[1] * across[0])
    width, height = width * stretch, height * where(stretch > 0, growth / stretch, 0)
    turn = arctan2(0 - (cos * along[1] + sin * along[0]), cos * along[0] - sin * along[1])
    angle += turn * (180 / math.pi)
    if move.target == XYWHR:
        cos, sin = cos_sin(wrap_degrees(angle), 0)
        x, y = x - (width * cos + height * sin) * 0.5, y - (height * cos - width * sin) * 0.5
    is_finite = x * 0 + y * 0 + width * 0 + height * 0 == 0
    return (x, y, width, height, angle), avoids_horizon & is_finite


_mover_for = chooser({4: _to_aligned, 5: _to_rotated, 8: _to_quads})


@kernel
def _transform(
    boxes: Input, move: Move, out: DenseOutput, width: Static, start: int, stop: int
) -> None:
    """Move groups [start, stop) of `_LANES` boxes. Groups are numbered across the whole batch."""
    count = out.shape[1]
    for vector in range(start, stop):
        image, first = divmod(vector, (count + _LANES - 1) // _LANES)
        indices = minimum(lane_numbers(_LANES) + first * _LANES, count - 1)
        offsets = indices * boxes.strides[1] + image * boxes.strides[0]
        values, is_valid = _mover_for(width)(boxes, offsets, move, image)
        for column in range(width):
            value = where(is_valid, values[column], np.nan)
            scatter(out, (image, 0, column), indices * out.strides[1], value)

"""Matrices from points, in closed form. ``fit_matrix.cu`` does the same on a GPU."""

import functools
from typing import TypeAlias

import numpy as np

from cuvision._core.devices import converted
from cuvision._core.dtypes import FLOAT64, Array
from cuvision._cpu.jit import Input, Output, as_int64, inline, kernel
from cuvision._cpu.simd.memory import clear, local_array
from cuvision._cpu.threads import parallel_for
from cuvision._ops.frames.fits import AFFINE, FLATNESS, PERSPECTIVE, Fit

Point: TypeAlias = tuple[float, float]
Centred: TypeAlias = tuple[Array, Point]  # [P, 2] points, and their mean


def fit_matrix(fit: Fit, source: Array, target: Array, out: Array) -> None:
    """Fill [B, 3, 3] `out` from [B, P, 2] points."""
    work = functools.partial(_fit, fit, converted(source, FLOAT64), converted(target, FLOAT64), out)
    parallel_for(work, 0, len(out), len(out) * (60 + 6 * source.shape[1]))


@inline
def _centred(points: Array) -> Centred:
    x = y = 0.0
    # Sum the offsets from the first point, so that identical points have an exact mean.
    for at in range(len(points)):
        x, y = x + (points[at, 0] - points[0, 0]), y + (points[at, 1] - points[0, 1])
    return points, (points[0, 0] + x / len(points), points[0, 1] + y / len(points))


@inline
def _point(centred: Centred, at: int) -> Point:
    points, (x, y) = centred
    return points[at, 0] - x, points[at, 1] - y


@inline
def _moments(first: Centred, second: Centred) -> tuple[float, float, float, float]:
    """The sums of xu, xv, yu and yv, over points (x, y) of `first` and (u, v) of `second`."""
    xu = xv = yu = yv = 0.0
    for at in range(len(first[0])):
        (x, y), (u, v) = _point(first, at), _point(second, at)
        xu, xv, yu, yv = xu + x * u, xv + x * v, yu + y * u, yv + y * v
    return xu, xv, yu, yv


@inline
def _is_spread(points: Centred, kind: int) -> bool:
    """Whether the points are not degenerate."""
    xx, xy, _, yy = _moments(points, points)
    is_spread, size = xx + yy > 0, FLATNESS * (xx + yy)
    if kind == AFFINE:
        is_spread &= xx * yy - xy * xy > size * size
    for at in range(4 if kind == PERSPECTIVE else 0):
        is_spread &= abs(_area(points, at, (at + 1) % 4, (at + 2) % 4)) > size
    return is_spread


@inline
def _area(points: Centred, a: int, b: int, c: int) -> float:
    """Twice a triangle's signed area."""
    (ax, ay), (bx, by), (cx, cy) = _point(points, a), _point(points, b), _point(points, c)
    return (bx - ax) * (cy - ay) - (by - ay) * (cx - ax)


@inline
def _fit_perspective(source: Centred, target: Centred, matrix: Array) -> None:
    """Build the homography as a sum of outer products, one for each of the first three points.

    Each is the target point times the line through the other two source points, so it maps those
    two to 0. The gains make the fourth source point map to the fourth target point.
    """
    for a in range(3):
        b, c, fourth = (a + 1) % 3, (a + 2) % 3, as_int64(3)
        gain = _area(target, fourth, b, c) / _area(source, fourth, b, c)
        (bx, by), (cx, cy), (u, v) = _point(source, b), _point(source, c), _point(target, a)
        for column, term in enumerate((by - cy, cx - bx, bx * cy - cx * by)):
            for row, coordinate in enumerate((u, v, 1.0)):
                matrix[row, column] += gain * coordinate * term


@inline
def _fit_linear(source: Centred, target: Centred, kind: int, matrix: Array) -> None:
    (xx, xy, _, yy), (xu, xv, yu, yv) = _moments(source, source), _moments(source, target)
    matrix[2, 2] = 1
    if kind == AFFINE:
        determinant = xx * yy - xy * xy
        matrix[0, 0], matrix[0, 1] = (
            (xu * yy - yu * xy) / determinant,
            (yu * xx - xu * xy) / determinant,
        )
        matrix[1, 0], matrix[1, 1] = (
            (xv * yy - yv * xy) / determinant,
            (yv * xx - xv * xy) / determinant,
        )
    else:
        matrix[0, 0] = matrix[1, 1] = (xu + yv) / (xx + yy)
        matrix[0, 1], matrix[1, 0] = (yu - xv) / (xx + yy), (xv - yu) / (xx + yy)


@kernel
def _fit(fit: Fit, sources: Input, targets: Input, out: Output, start: int, stop: int) -> None:
    matrix = local_array(0.0, (3, 3))
    for number in range(start, stop):
        source, target = _centred(sources[number]), _centred(targets[number])
        clear(matrix)
        if fit.kind == PERSPECTIVE:
            _fit_perspective(source, target, matrix)
        else:
            _fit_linear(source, target, fit.kind, matrix)
        # The matrix was fitted to centred points, so undo the centring of both sets.
        (x, y), (u, v) = source[1], target[1]
        for row in range(3):
            matrix[row, 2] -= matrix[row, 0] * (x - fit.shift) + matrix[row, 1] * (y - fit.shift)
        total = 0.0
        for column in range(3):
            matrix[0, column] += (u - fit.shift) * matrix[2, column]
            matrix[1, column] += (v - fit.shift) * matrix[2, column]
            total += matrix[0, column] + matrix[1, column] + matrix[2, column]
        is_valid = _is_spread(source, fit.kind) and _is_spread(target, fit.kind)
        divisor = (matrix[2, 2] or 1.0) if is_valid and abs(total) < np.inf else np.nan
        for row in range(3):
            for column in range(3):
                out[number, row, column] = matrix[row, column] / divisor

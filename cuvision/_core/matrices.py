"""Affine and perspective matrices. ``prepare_matrices.cu`` does the same on a GPU."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from cuvision._core.arrays import take_named_arrays, take_parameter
from cuvision._core.dispatch.placeholders import Placeholder
from cuvision._core.dtypes import Array, DType

# Replaces a perspective divisor of 0, so that points on the horizon are far away and not NaN.
MIN_DIVISOR = 2.0**-60
# A determinant of at most this fraction of its terms' magnitudes may be only rounding error.
SINGULAR_TOLERANCE = 2.0**-50
# The coordinate of the first pixel's centre, for each `origin`. Matrices always put it at 0.
ORIGIN_SHIFTS = {"corner": 0.5, "center": 0.0}
_FEW_MATRICES = 16  # up to this many, a loop over Python floats beats NumPy
_AFFINE_ROW = [0.0, 0.0, 1.0]


class MatrixTransform(NamedTuple):
    """The caller's matrices, [B, 2, 3] or [B, 3, 3], and how to prepare them for a kernel."""

    matrices: Array
    inverts: bool
    shift: float  # x maps to M(x - shift) + shift, since M has pixel centres on integers


def take_transformed(op: str, name: str, data: Any, **parameters: Any) -> Array:
    """Take the array that a matrix applies to. A list goes to the GPU if a parameter is there."""
    if not isinstance(data, list | tuple):
        return take_named_arrays(op, {name: data})[0]
    on_gpu = {key: value for key, value in parameters.items() if type(value) is Placeholder}
    return take_named_arrays(op, {name: data, **on_gpu})[0]


def take_matrix(op: str, matrix: Any, data_name: str, data: Array) -> Array:
    matrix = take_parameter(op, "matrix", matrix, data_name, data)
    if matrix.ndim not in (2, 3) or matrix.shape[-2:] not in ((2, 3), (3, 3)):
        remedy = "; pass matrix.swapaxes(-1, -2)" if matrix.shape[-2:] == (3, 2) else ""
        raise ValueError(
            f"{op}: matrix must be [2, 3] or [3, 3], or a batch of either, "
            f"got {matrix.shape}{remedy}"
        )
    return matrix


def as_batch(matrix: Array) -> Array:
    return matrix if matrix.ndim == 3 else matrix.reshape(1, *matrix.shape)


def joint_batch(
    op: str, data_name: str, images: int, given: int, name: str = "matrix", noun: str = "matrix"
) -> int:
    """The result's batch size, where a single image or a single matrix is broadcast."""
    if images != given and 1 not in (images, given):
        raise ValueError(
            f"{op}: {name} must be one {noun}, or one for each of the {images} images in "
            f"{data_name}, got {given}"
        )
    return given if images == 1 else images


def prepare_matrices_on_host(mapping: MatrixTransform, compute_dtype: DType) -> Array:
    """`prepare_matrix` for a batch: [B, 9], computed in float64.

    The inverse of a singular matrix is all NaN.
    """
    matrices, inverts, shift = mapping
    if len(matrices) == 1:
        return _prepared_cached(tuple(matrices.ravel().tolist()), inverts, shift, compute_dtype)
    with np.errstate(all="ignore"):
        rows = matrices.reshape(len(matrices), -1).astype(np.float64)
        if len(rows) <= _FEW_MATRICES:
            return np.array(
                [prepare_matrix(row, inverts, shift) for row in rows.tolist()], compute_dtype
            )
        last_rows = np.tile(_AFFINE_ROW, (len(rows), 1))[:, : 9 - rows.shape[1]]
        return np.stack(prepare_matrix(np.hstack([rows, last_rows]).T, inverts, shift), 1).astype(
            compute_dtype
        )


@functools.lru_cache(maxsize=64)  # a stream of frames repeats its matrix
def _prepared_cached(
    entries: tuple[float, ...], inverts: bool, shift: float, compute_dtype: DType
) -> Array:
    with np.errstate(all="ignore"):
        return np.array([prepare_matrix(entries, inverts, shift)], compute_dtype)


def prepare_matrix(entries: Any, inverts: bool, shift: float) -> tuple[Any, ...]:
    """A matrix's nine entries, from six or nine: inverted if asked, shifted and normalised.

    Each entry is a float, or a vector with a value for each matrix of a batch.
    """
    a, b, c, d, e, f, g, h, i = entries if len(entries) == 9 else (*entries, *_AFFINE_ROW)
    if inverts:  # the adjugate times the determinant's sign is the inverse, up to a positive factor
        a, b, c, d, e, f, g, h, i = _normalised(a, b, c, d, e, f, g, h, i)
        ei, fh, fg, di, dh, eg = e * i, f * h, f * g, d * i, d * h, e * g
        determinant = a * (ei - fh) + b * (fg - di) + c * (dh - eg)
        size = abs(a) * (abs(ei) + abs(fh)) + abs(b) * (abs(fg) + abs(di))
        sign = _sign(determinant, SINGULAR_TOLERANCE * (size + abs(c) * (abs(dh) + abs(eg))))
        a, b, c, d, e, f, g, h, i = (
            sign * (ei - fh), sign * (h * c - i * b), sign * (b * f - c * e),
            sign * (fg - di), sign * (i * a - g * c), sign * (c * d - a * f),
            sign * (dh - eg), sign * (g * b - h * a), sign * (a * e - b * d),
        )  # fmt: skip
    if shift:
        c, f, i = c - shift * (a + b), f - shift * (d + e), i - shift * (g + h)
        a, b, c = a + shift * g, b + shift * h, c + shift * i
        d, e, f = d + shift * g, e + shift * h, f + shift * i
    return _normalised(a, b, c, d, e, f, g, h, i)


def _sign(determinant: Any, least: Any) -> Any:
    """The sign of `determinant`, or NaN where its magnitude is at most `least`."""
    if type(determinant) is np.ndarray:
        return np.where(abs(determinant) > least, np.sign(determinant), np.nan)
    return math.copysign(1, determinant) if abs(determinant) > least else math.nan


def _normalised(*entries: Any) -> tuple[Any, ...]:
    """Scale the last row's largest entry to ±1. A perspective matrix is the same at any scale."""
    a, b, c, d, e, f, g, h, i = entries
    if type(i) is np.ndarray:
        scale = np.abs([g, h, i]).max(axis=0)
        scale[scale == 0] = np.nan
    elif g == h == 0 and i == 1:  # every affine matrix
        return entries
    else:
        scale = math.nan if g != g or h != h or i != i else max(abs(g), abs(h), abs(i)) or math.nan
    return (
        a / scale,
        b / scale,
        c / scale,
        d / scale,
        e / scale,
        f / scale,
        g / scale,
        h / scale,
        i / scale,
    )

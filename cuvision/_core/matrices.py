"""Affine and perspective matrices. ``raw_kernels/prepare_matrices.cu`` does the same on a GPU."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from cuvision._core.arrays import take_named_arrays, take_parameter
from cuvision._core.dtypes import Array, DType
from cuvision._core.placeholders import Placeholder

# On the horizon, this stands in for a divisor of 0, so that points there are far and not NaN.
LEAST_DIVISOR = 2.0**-60
# A determinant that is no more than this share of its terms may be rounding alone.
_ROUNDING = 2.0**-50
_FEW_MATRICES = 16  # up to which a loop over Python's floats beats NumPy
_AFFINE_ROW = [0.0, 0.0, 1.0]


class Mapping(NamedTuple):
    """The caller's matrices, [B, 2, 3] or [B, 3, 3], and what is to be made of them."""

    matrices: Array
    inverts: bool
    shift: float  # of the coordinates to be mapped, from those with pixel centres on integers


def take_mapped(op: str, name: str, data: Any, matrix: Any) -> Array:
    """What the matrix applies to. A list follows the matrix's device."""
    if isinstance(data, list | tuple) and type(matrix) is Placeholder:
        return take_named_arrays(op, {name: data, "matrix": matrix})[0]
    return take_named_arrays(op, {name: data})[0]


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


def joint_batch(op: str, name: str, images: int, matrices: int) -> int:
    """How many results there are, when one of either may serve many of the other."""
    if images != matrices and 1 not in (images, matrices):
        raise ValueError(
            f"{op}: matrix must be one matrix, or one for each of the {images} images in {name}, "
            f"got {matrices}"
        )
    return matrices if images == 1 else images


def prepared_on_host(mapping: Mapping, real: DType) -> Array:
    """[B, 9] matrices, worked out in float64. Where there is no inverse, they are NaN."""
    given, inverts, shift = mapping
    if len(given) == 1:
        return _prepared_once(tuple(given.ravel().tolist()), inverts, shift, real)
    with np.errstate(all="ignore"):
        rows = given.reshape(len(given), -1).astype(np.float64)
        if len(rows) <= _FEW_MATRICES:
            return np.array([prepared(row, inverts, shift) for row in rows.tolist()], real)
        last_rows = np.tile(_AFFINE_ROW, (len(rows), 1))[:, : 9 - rows.shape[1]]
        return np.stack(prepared(np.hstack([rows, last_rows]).T, inverts, shift), 1).astype(real)


@functools.lru_cache(maxsize=64)  # a stream of frames repeats its matrix
def _prepared_once(entries: tuple[float, ...], inverts: bool, shift: float, real: DType) -> Array:
    with np.errstate(all="ignore"):
        return np.array([prepared(entries, inverts, shift)], real)


def prepared(entries: Any, inverts: bool, shift: float) -> tuple[Any, ...]:
    """Nine entries from six or nine. Each is a float, or a vector with one for each matrix."""
    a, b, c, d, e, f, g, h, i = entries if len(entries) == 9 else (*entries, *_AFFINE_ROW)
    if inverts:  # to within a positive factor, by the adjugate
        a, b, c, d, e, f, g, h, i = _scaled(a, b, c, d, e, f, g, h, i)
        ei, fh, fg, di, dh, eg = e * i, f * h, f * g, d * i, d * h, e * g
        determinant = a * (ei - fh) + b * (fg - di) + c * (dh - eg)
        size = abs(a) * (abs(ei) + abs(fh)) + abs(b) * (abs(fg) + abs(di))
        sign = _sign(determinant, _ROUNDING * (size + abs(c) * (abs(dh) + abs(eg))))
        a, b, c, d, e, f, g, h, i = (
            sign * (ei - fh), sign * (h * c - i * b), sign * (b * f - c * e),
            sign * (fg - di), sign * (i * a - g * c), sign * (c * d - a * f),
            sign * (dh - eg), sign * (g * b - h * a), sign * (a * e - b * d),
        )  # fmt: skip
    if shift:
        c, f, i = c - shift * (a + b), f - shift * (d + e), i - shift * (g + h)
        a, b, c = a + shift * g, b + shift * h, c + shift * i
        d, e, f = d + shift * g, e + shift * h, f + shift * i
    return _scaled(a, b, c, d, e, f, g, h, i)


def _sign(determinant: Any, least: Any) -> Any:
    """NaN where it is no further than `least` from 0."""
    if type(determinant) is np.ndarray:
        return np.where(abs(determinant) > least, np.sign(determinant), np.nan)
    return math.copysign(1, determinant) if abs(determinant) > least else math.nan


def _scaled(*entries: Any) -> tuple[Any, ...]:
    """A perspective matrix means the same at any scale, so make the largest of its last row ±1."""
    a, b, c, d, e, f, g, h, i = entries
    if type(i) is np.ndarray:
        scale = np.abs([g, h, i]).max(axis=0)
        scale[scale == 0] = np.nan
    elif g == h == 0 and i == 1:  # as every affine matrix has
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

"""Affine and perspective matrices. ``raw_kernels/prepare_matrices.cu`` does the same on a GPU."""

import functools
from typing import Any, NamedTuple

import numpy as np

from cuvision._core.arrays import take_named_arrays, take_parameter
from cuvision._core.dtypes import Array, DType
from cuvision._core.interchange import is_array

# On the horizon, this stands in for a divisor of 0, so that points there are far and not NaN.
LEAST_DIVISOR = 2.0**-60
# A determinant that is no more than this share of its terms may be rounding alone.
_ROUNDING = 2.0**-50

# Entry i of an adjugate is m[a[i]] * m[b[i]] - m[c[i]] * m[d[i]], for these rows a to d.
_COFACTORS = np.array(
    [
        [(column + down) % 3 * 3 + (row + across) % 3 for row in range(3) for column in range(3)]
        for down, across in ((1, 1), (2, 2), (1, 2), (2, 1))
    ]
)


class Mapping(NamedTuple):
    """The caller's matrices, [B, 2, 3] or [B, 3, 3], and what is to be made of them."""

    matrices: Array
    inverts: bool
    shift: float  # of the coordinates to be mapped, from those with pixel centres on integers


def take_mapped(op: str, name: str, data: Any, matrix: Any) -> Array:
    """What the matrix applies to. A list follows the matrix's device."""
    if isinstance(data, list | tuple) and is_array(matrix):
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
        return _prepared_alone(tuple(given.ravel().tolist()), inverts, shift, real)
    return _prepared(given, inverts, shift, real)


@functools.lru_cache(maxsize=64)  # a stream of frames repeats its matrix
def _prepared_alone(entries: tuple[float, ...], inverts: bool, shift: float, real: DType) -> Array:
    return _prepared(np.reshape(entries, (1, -1, 3)), inverts, shift, real)


def _prepared(given: Array, inverts: bool, shift: float, real: DType) -> Array:
    square = np.empty((len(given), 3, 3))
    entries = square.reshape(-1, 9)
    with np.errstate(all="ignore"):
        square[:, 2] = 0, 0, 1
        square[:, : given.shape[1]] = given
        if inverts:
            scaled = _scaled(entries)
            top, factors = scaled[:, :3], scaled[:, _COFACTORS]
            plus, minus = factors[:, 0] * factors[:, 1], factors[:, 2] * factors[:, 3]
            determinant = (top * (plus - minus)[:, ::3]).sum(1, keepdims=True)
            size = (abs(top) * (abs(plus) + abs(minus))[:, ::3]).sum(1, keepdims=True)
            sign = np.where(abs(determinant) > _ROUNDING * size, np.sign(determinant), np.nan)
            entries[:] = (plus - minus) * sign
        if shift:
            square[:, :, 2] -= shift * (square[:, :, 0] + square[:, :, 1])
            square[:, :2] += shift * square[:, 2:]
        return _scaled(entries).astype(real)


def _scaled(entries: Array) -> Array:
    """A perspective matrix means the same at any scale, so make the largest of its last row ±1."""
    return entries / abs(entries[:, 6:]).max(1, keepdims=True)

"""Making and converting arrays, and finding a backend, wherever an array lives."""

import sys
from typing import Any

import numpy as np

from cuvision._core.allocation import aligned_empty
from cuvision._core.dtypes import FLOAT32, Array, DType, compute_dtype, is_half
from cuvision._core.lending import borrow
from cuvision._core.loading import load
from cuvision._core.placeholders import Placeholder, Variable, array_code, derived


def module_of(array: Array) -> Any:
    """For a real array, as in `array_code`."""
    return np if type(array) is np.ndarray else sys.modules["cupy"]


def new_array(beside: Array, shape: tuple[int, ...], dtype: DType) -> Array:
    if type(beside) is np.ndarray:
        return aligned_empty(shape, dtype)
    return beside.plan.empty(shape, dtype)


def new_result(beside: Array, shape: tuple[int, ...], dtype: DType) -> Array:
    """`new_array`, for what an op returns. A plan asks for lent memory each time that it runs."""
    lent = borrow(shape, dtype) if type(beside) is np.ndarray else None
    return new_array(beside, shape, dtype) if lent is None else lent


def zeroed_result(beside: Array, shape: tuple[int, ...], dtype: DType) -> Array:
    lent = borrow(shape, dtype) if type(beside) is np.ndarray else None
    if lent is None:
        return full_beside(beside, shape, dtype)
    lent.fill(0)
    return lent


def full_beside(array: Array, shape: tuple[int, ...], dtype: DType, value: int = 0) -> Array:
    if type(array) is np.ndarray and not value:
        return np.zeros(shape, dtype)
    full = new_array(array, shape, dtype)
    full.fill(value)
    return full


def empty_like(array: Array, dtype: DType) -> Array:
    return np.empty_like(array, dtype) if type(array) is np.ndarray else array.empty_like(dtype)


def uploaded(array: Array, beside: Array) -> Array:
    """A host array, or a `Variable` of one, as each call copies it to the device of `beside`."""
    if type(beside) is np.ndarray:
        return array
    copy = beside.plan.call(sys.modules["cupy"].asarray, array, None, "C")
    return beside.plan.adopt(copy, array.shape, array.dtype)


@array_code
def assign(target: Array, source: float | Array) -> None:
    """`source` may be on the host."""
    target[...] = source if type(source) is float else module_of(target).asarray(source)


def contiguous(array: Array) -> Array:
    return array if array.flags.c_contiguous else array.copy()


def converted(array: Array, dtype: DType) -> Array:
    """`array` in `dtype`. Values beyond its range become infinite quietly."""
    if array.dtype == dtype:
        return array
    if type(array) is Variable:
        return derived(converted, array, dtype)
    with np.errstate(all="ignore"):
        if 0 not in array.strides or array.size == 0:
            return array.astype(dtype)
        distinct = array[tuple(slice(None if stride else 1) for stride in array.strides)]
        return broadcast_to(distinct.astype(dtype), array.shape)


def readable_beside(coordinates: Array, data: Array) -> Array:
    """`coordinates` in a type that loads as the compute type of `data`."""
    real = compute_dtype(data.dtype)
    is_readable = real == FLOAT32 and is_half(coordinates.dtype)
    return coordinates if is_readable else converted(coordinates, real)


def broadcast_to(array: Array, shape: tuple[int, ...]) -> Array:
    """An array of that shape already is left as it is, and so stays writable."""
    if array.shape == shape:
        return array
    if type(array) is Placeholder:
        return array.broadcast_to(shape)
    return module_of(array).broadcast_to(array, shape)


def backend_for(array: Array, op: str) -> Any:
    """The function that computes `op` where `array` lives."""
    package = "cuvision._cpu." if type(array) is np.ndarray else "cuvision._gpu."
    return getattr(load(package + op), op)

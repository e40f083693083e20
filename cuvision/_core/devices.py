"""Making and converting arrays, and finding a backend, wherever an array lives."""

import contextlib
import functools
import importlib
import sys
from typing import Any

import numpy as np

from cuvision._core.allocation import aligned_empty
from cuvision._core.dtypes import FLOAT32, Array, DType, compute_dtype, is_half
from cuvision._core.lending import borrow

_HOST = contextlib.nullcontext()


def module_of(array: Array) -> Any:
    return np if type(array) is np.ndarray else sys.modules["cupy"]


def device_of(array: Array) -> Any:
    """A context in which array code runs where `array` lives."""
    return _HOST if type(array) is np.ndarray else array.device


def new_array(beside: Array, shape: tuple[int, ...], dtype: DType) -> Array:
    if type(beside) is np.ndarray:
        return aligned_empty(shape, dtype)
    with beside.device:
        return sys.modules["cupy"].ndarray(shape, dtype)


def new_result(beside: Array, shape: tuple[int, ...], dtype: DType) -> Array:
    """`new_array`, for what an op returns."""
    lent = borrow(shape, dtype)
    return new_array(beside, shape, dtype) if lent is None else lent


def zeroed_result(beside: Array, shape: tuple[int, ...], dtype: DType) -> Array:
    lent = borrow(shape, dtype)
    if lent is None:
        return full_beside(beside, shape, dtype)
    lent.fill(0)
    return lent


def full_beside(array: Array, shape: tuple[int, ...], dtype: DType, value: int = 0) -> Array:
    with device_of(array):
        xp = module_of(array)
        return xp.full(shape, value, dtype) if value else xp.zeros(shape, dtype)


def converted(array: Array, dtype: DType) -> Array:
    """`array` in `dtype`. Values beyond its range become infinite quietly."""
    if array.dtype == dtype:
        return array
    with device_of(array), np.errstate(all="ignore"):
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
    return array if array.shape == shape else module_of(array).broadcast_to(array, shape)


def backend_for(array: Array, op: str) -> Any:
    """The function that computes `op` where `array` lives."""
    return _load_backend("_cpu" if type(array) is np.ndarray else "_gpu", op)


@functools.cache
def _load_backend(package: str, op: str) -> Any:
    return getattr(importlib.import_module(f"cuvision.{package}.{op}"), op)

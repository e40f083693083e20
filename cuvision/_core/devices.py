"""Making and converting arrays, and finding a backend, wherever an array lives."""

import functools
import sys
from typing import Any

import numpy as np

from cuvision._core.allocation import aligned_empty
from cuvision._core.dispatch.placeholders import Placeholder, Variable, derived
from cuvision._core.dispatch.result_allocator import allocate_result
from cuvision._core.dispatch.specs import ArraySpec
from cuvision._core.dtypes import FLOAT32, FLOAT64, Array, DType, compute_dtype_for, is_half
from cuvision._core.loading import import_safely

MAX_SENT_BYTES = 64 * 1024


def module_of(array: Array) -> Any:
    """NumPy or CuPy, for a real array (not a placeholder), as inside `array_code`."""
    return np if type(array) is np.ndarray else sys.modules["cupy"]


def new_array(like: Array, shape: tuple[int, ...], dtype: DType) -> Array:
    if type(like) is np.ndarray:
        return aligned_empty(shape, dtype)
    return like.plan.empty(shape, dtype)


def new_result(like: Array, shape: tuple[int, ...], dtype: DType) -> Array:
    """`new_array` for an op's result, which the result allocator may provide.

    On a GPU, the plan asks the allocator each time that it runs.
    """
    if type(like) is not np.ndarray:
        return like.plan.empty(shape, dtype)
    provided = allocate_result(shape, dtype)
    return aligned_empty(shape, dtype) if provided is None else provided


def zeroed_result(like: Array, shape: tuple[int, ...], dtype: DType) -> Array:
    provided = allocate_result(shape, dtype) if type(like) is np.ndarray else None
    if provided is None:
        return new_full(like, shape, dtype)
    provided.fill(0)
    return provided


def new_full(array: Array, shape: tuple[int, ...], dtype: DType, value: int = 0) -> Array:
    if type(array) is np.ndarray and not value:
        return np.zeros(shape, dtype)
    full = new_array(array, shape, dtype)
    full.fill(value)
    return full


def empty_like(array: Array, dtype: DType) -> Array:
    return np.empty_like(array, dtype) if type(array) is np.ndarray else array.empty_like(dtype)


def uploaded(array: Array, like: Array) -> Array:
    """Copy a host array, or a `Variable` of one, to `like`'s device. A plan copies at each call."""
    if type(like) is np.ndarray:
        return array
    copy = like.plan.call(sys.modules["cupy"].asarray, array, None, "C")
    return like.plan.adopt(copy, array.shape, array.dtype)


def sent(table: Array, like: Array, *given: Array) -> Array:
    """As `uploaded`, but a small table goes in kernel arguments, which a graph can capture.

    `given` are the arguments that the table was made from, if any. Their total size, and not the
    table's, then decides whether the table is small.
    """
    if type(like) is np.ndarray or type(table) is Placeholder:
        return table
    if sum(array.size * array.dtype.itemsize for array in given or [table]) > MAX_SENT_BYTES:
        return uploaded(table, like)
    return backend_for(like, "tables").write_table(table, like)


def sent_as_float64(array: Array, like: Array) -> Array:
    """`sent`, for a GPU call's host argument of any dtype. Any other array is returned as it is."""
    if type(array) is not Variable:
        return array
    return sent(derived(np.asarray, array, FLOAT64), like, array)


def assign(target: Array, source: float | Array) -> None:
    """``target[...] = source``, where `source` may be on the host."""
    is_number = type(source.example if type(source) is Variable else source) is float
    target[...] = source if is_number else sent(source, target)


def contiguous(array: Array) -> Array:
    return array if array.flags.c_contiguous else array.copy()


def converted(array: Array, dtype: DType) -> Array:
    """`array` in `dtype`. Values beyond that type's range become infinite, with no warning."""
    if array.dtype == dtype:
        return array
    if type(array) is Variable:
        return derived(converted, array, dtype)
    if type(array) is ArraySpec:
        return ArraySpec(array.shape, dtype)
    with np.errstate(all="ignore"):
        if 0 not in array.strides or array.size == 0:
            return array.astype(dtype)
        distinct = array[tuple(slice(None if stride else 1) for stride in array.strides)]
        return broadcast_to(distinct.astype(dtype), array.shape)


def as_readable(coordinates: Array, data: Array) -> Array:
    """Convert `coordinates`, if needed, to a dtype that kernels load as `data`'s compute type."""
    compute_dtype = compute_dtype_for(data.dtype)
    is_readable = compute_dtype == FLOAT32 and is_half(coordinates.dtype)
    return coordinates if is_readable else converted(coordinates, compute_dtype)


def broadcast_to(array: Array, shape: tuple[int, ...]) -> Array:
    """Like `np.broadcast_to`, but an array that already has `shape` stays itself, and writable."""
    if array.shape == shape:
        return array
    if type(array) is Placeholder:
        return array.broadcast_to(shape)
    if type(array) is ArraySpec:
        return ArraySpec(shape, array.dtype)
    return module_of(array).broadcast_to(array, shape)


def backend_for(array: Array, module: str) -> Any:
    """The module of launchers for the device that `array` is on.

    "pooling.pool" is ``_ops/pooling/cpu/pool.py`` or its twin in ``gpu``. A name with no family
    is in the shared ``_cpu`` or ``_gpu``.
    """
    return _load_backend("cpu" if type(array) is np.ndarray else "gpu", module)


@functools.cache
def _load_backend(backend: str, module: str) -> Any:
    family, _, name = module.rpartition(".")
    package = f"cuvision._ops.{family}.{backend}" if family else f"cuvision._{backend}"
    return import_safely(f"{package}.{name}")

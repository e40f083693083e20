"""Allocating and converting the arrays that kernels work on."""

import math

import numpy as np

from cuvision._core.dtypes import Array, DType

CACHE_LINE = 64
_WORTH_ALIGNING = 32 * 1024  # bytes; below this, finding the address costs more than it saves


def empty(shape: tuple[int, ...], dtype: DType) -> Array:
    """An array that starts on a cache line, so no vector straddles two, if it is large."""
    size = math.prod(shape) * dtype.itemsize
    if size < _WORTH_ALIGNING:
        return np.empty(shape, dtype)
    memory = np.empty(size + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % CACHE_LINE)


def converted(array: Array, dtype: DType) -> Array:
    """`array` in `dtype`. Values beyond its range become infinite quietly, as on a GPU."""
    if array.dtype == dtype:
        return array
    with np.errstate(over="ignore", invalid="ignore"):
        if 0 not in array.strides:
            return array.astype(dtype)
        distinct = array[tuple(slice(None if stride else 1) for stride in array.strides)]
        return np.broadcast_to(distinct.astype(dtype), array.shape)

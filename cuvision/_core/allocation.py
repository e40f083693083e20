"""Allocating the host arrays that kernels work on."""

import ctypes
import math

import numpy as np

from cuvision._core.dtypes import Array, DType

CACHE_LINE = 64
_WORTH_ALIGNING = 32 * 1024  # bytes; below this, finding the address costs more than it saves


def aligned_empty(shape: tuple[int, ...], dtype: DType) -> Array:
    """`np.empty`, but a large array starts on a cache line, so that no vector straddles two."""
    size = math.prod(shape) * dtype.itemsize
    if size < _WORTH_ALIGNING:
        return np.empty(shape, dtype)
    memory = np.empty(size + CACHE_LINE, np.uint8)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory.data))  # faster than `address_of`
    return np.ndarray(shape, dtype, memory, -address % CACHE_LINE)


def address_of(array: Array) -> int:
    # NumPy's `ctypes` attribute imports a module each time, which fails in a finaliser at exit.
    is_host = isinstance(array, np.ndarray)
    return int(array.__array_interface__["data"][0] if is_host else array.data.ptr)

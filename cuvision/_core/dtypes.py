"""The four floating-point types, and the type that arithmetic on each is done in."""

from typing import Any, TypeAlias

import numpy as np

from cuvision._core.loading import load

DType: TypeAlias = np.dtype[Any]
# A NumPy or CuPy array, or what a caller passes for one. CuPy cannot be named: it is optional.
Array: TypeAlias = Any

FLOAT16 = np.dtype(np.float16)
FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)
UINT8 = np.dtype(np.uint8)
UINT16 = np.dtype(np.uint16)
INT32 = np.dtype(np.int32)
UINT32 = np.dtype(np.uint32)
INDEX = np.dtype(np.int64)
PIXEL_INTEGERS = UINT8, UINT16  # the integers that sampling kernels read and write

# The codes by which a kernel is told an array's dtype at run time.
STORAGE_NAMES = "float16", "bfloat16", "float32", "float64", "uint8", "uint16"
AS_FLOAT16, AS_BFLOAT16, AS_FLOAT32, AS_FLOAT64, AS_UINT8, AS_UINT16 = range(len(STORAGE_NAMES))


def storage_of(array: Array) -> int:
    return STORAGE_NAMES.index(array.dtype.type.__name__)


def bfloat16(op: str) -> DType:
    """The bfloat16 dtype, which lives in an optional package."""
    try:
        ml_dtypes = load("ml_dtypes")
    except ImportError as error:
        raise ImportError(f"{op}: bfloat16 needs ml_dtypes; pip install ml_dtypes") from error
    dtype: DType = np.dtype(ml_dtypes.bfloat16)
    return dtype


def dtype_name(dtype: Any) -> str:
    """The name of any framework's dtype. A torch dtype has no name, but prints as "torch.int8"."""
    name = dtype.__name__ if isinstance(dtype, type) else getattr(dtype, "name", dtype)
    return str(name).removeprefix("torch.")


def is_bfloat16(dtype: DType) -> bool:
    # dtype.name would take microseconds, and comparing dtypes would need ml_dtypes imported.
    return bool(dtype.type.__name__ == "bfloat16")


def is_half(dtype: DType) -> bool:
    return dtype.char == "e" or is_bfloat16(dtype)


def is_float(dtype: DType) -> bool:
    """Whether kernels can read and write this type as it is."""
    return dtype.char in "fde" or is_bfloat16(dtype)


def compute_dtype_for(data: DType) -> DType:
    """The type of coordinates, weights and sums, for data of the given type."""
    return FLOAT64 if data.char in "dg" else FLOAT32


def exact_float_dtype(data: DType) -> DType:
    """A float type that kernels read and that holds `data` exactly, for integers up to 53 bits."""
    if is_float(data):
        return data
    return FLOAT32 if data.itemsize <= 2 else FLOAT64


def ranking_dtype(scores: DType) -> DType:
    """A type that kernels can rank, and that keeps distinct scores distinct."""
    return scores if scores.kind in "iu" and scores.itemsize == 8 else exact_float_dtype(scores)

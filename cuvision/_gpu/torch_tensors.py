"""torch's CUDA tensors as CuPy arrays and back, and torch's allocator as CuPy's.

Nothing here imports torch, or orders a stream.
"""

import functools
import sys
from typing import Any

import cupy
import numpy as np

from cuvision._core.dtypes import Array, DType, bfloat16, dtype_name
from cuvision._core.interop.export import is_instance
from cuvision._core.interop.view import dense_array_error, ready_torch


class _TorchMemory(cupy.cuda.UnownedMemory):  # type: ignore[misc]
    tensor: Any  # the uint8 tensor that owns the memory


def is_cuda_tensor(value: Any) -> bool:
    return is_instance(value, "torch", "Tensor") and bool(value.is_cuda)


def current_stream(device: int) -> int:
    return int(sys.modules["torch"].cuda.current_stream(device).cuda_stream)


def allocate(device: int, size: int) -> Any:
    """Allocate through torch, which knows which stream may reuse the memory.

    torch also keeps the memory for a CUDA graph that captures it.
    """
    torch = sys.modules["torch"]
    tensor = torch.empty(size, dtype=torch.uint8, device=device)
    memory = _TorchMemory(tensor.data_ptr(), size, None, device)
    memory.tensor = tensor
    return cupy.cuda.MemoryPointer(memory, 0)


def view_tensor(op: str, name: str, tensor: Any) -> Array:
    """A CuPy view of a tensor. DLPack would take several times as long, and wait on streams."""
    tensor = ready_torch(op, name, tensor)
    try:
        dtype, address, steps = _numpy_dtype(op, tensor.dtype), tensor.data_ptr(), tensor.stride()
    except (RuntimeError, TypeError) as error:
        raise dense_array_error(op, name, f"torch says: {error}") from error
    shape, size = tuple(tensor.shape), dtype.itemsize
    if not address and 0 not in shape:
        raise dense_array_error(op, name, "it has a shape but no memory")
    memory = cupy.cuda.UnownedMemory(address, 0, tensor, tensor.get_device())
    strides = [step * size for step in steps]
    return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, 0), strides)


def as_tensor(array: Array) -> Any:
    """A tensor for an array in memory from `allocate`.

    Its storage belongs to torch, so `record_stream` works on it.
    """
    memory, size = array.data.mem, array.itemsize
    elements = memory.tensor.view(_torch_dtype(array.dtype))
    steps = [stride // size for stride in array.strides]
    view = elements.as_strided(array.shape, steps, (array.data.ptr - memory.ptr) // size)
    return view.detach()  # autograd refuses some in-place changes to a view


@functools.cache
def _numpy_dtype(op: str, dtype: Any) -> DType:
    name = dtype_name(dtype)
    return bfloat16(op) if name == "bfloat16" else np.dtype(name)


@functools.cache
def _torch_dtype(dtype: DType) -> Any:
    return getattr(sys.modules["torch"], dtype.name)

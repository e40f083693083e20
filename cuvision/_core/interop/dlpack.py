"""What NumPy's own DLPack leaves out: bfloat16, null pointers and the read-only flag."""

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np

from cuvision._core.allocation import address_of
from cuvision._core.dtypes import Array, bfloat16, is_bfloat16

_UNSIGNED, _BFLOAT = 1, 4  # DLDataTypeCode
_READ_ONLY = 1  # among a versioned tensor's flags


class _TensorHead(ctypes.Structure):
    """The start of a DLTensor, up to its type code."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
    )


class _VersionedHead(ctypes.Structure):
    """The start of a DLManagedTensorVersioned, up to its tensor's type code."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _TensorHead),
    )


# Our own prototypes: those on ctypes.pythonapi are shared with every other library.
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class ProducerProxy:
    """Wraps a DLPack producer, and records what consumers ignore: a null pointer and read-only.

    It can also replace the type code `old_code` with `new_code`.
    """

    def __init__(self, producer: Any, old_code: int | None = None, new_code: int = 0) -> None:
        self._producer, self._old_code, self._new_code = producer, old_code, new_code
        self.swapped = self.is_null = False
        self.is_read_only: bool | None = None  # an unversioned export does not say

    def __dlpack_device__(self) -> Any:
        return self._producer.__dlpack_device__()

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._producer.__dlpack__(**options)
        name = _capsule_name(capsule)
        address = _capsule_pointer(capsule, name)
        if name == b"dltensor_versioned":
            head = _VersionedHead.from_address(address)
            tensor, self.is_read_only = head.tensor, bool(head.flags & _READ_ONLY)
        else:
            tensor = _TensorHead.from_address(address)
        self.is_null = not tensor.data
        if tensor.type_code == self._old_code:
            tensor.type_code = self._new_code
            self.swapped = True
        return capsule


def import_host(op: str, producer: Any) -> Array:
    """A NumPy view of a producer's host memory."""
    proxy = ProducerProxy(producer, _BFLOAT, _UNSIGNED)
    array = np.from_dlpack(proxy)
    if proxy.is_null and array.size:  # NumPy would allocate memory for a null pointer
        raise BufferError("it has a shape but no memory")
    return array.view(bfloat16(op)) if proxy.swapped else array


def held_by(owner: Any, view: Array) -> Array:
    """A writable alias of `view` that keeps `owner` alive."""
    interface = view.__array_interface__ | {"data": (address_of(view), False)}
    holder = SimpleNamespace(__array_interface__=interface, owners=(owner, view))
    return np.asarray(holder).view(view.dtype)


def exportable(array: Array) -> Any:
    """A DLPack producer for a NumPy or CuPy array of any of our types."""
    if isinstance(array, np.ndarray) and is_bfloat16(array.dtype):
        return ProducerProxy(array.view(np.uint16), _UNSIGNED, _BFLOAT)
    return array

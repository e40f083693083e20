"""The types of a kernel's parameters, read from its source.

CuPy checks no types at a launch: a Python 0.5 reaches a ``float`` parameter as 0.0. So the source
is the one place that states them, and each argument is converted to what it says.
"""

import ctypes
import functools
import math
import re
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from cuvision._core.dtypes import Array, DType
from cuvision._gpu.sources import Options

_DTYPES = {"int": "int32", "float": "float32", "double": "float64"}
_STORED = {
    "uint8",
    "uint16",
    "int32",
    "uint32",
    "int64",
    "uint64",
    "float16",
    "bfloat16",
    "float32",
    "float64",
}


class Declarations:
    """The aliases, constants and plain structs of one variant of a source."""

    def __init__(self, source: str, options: Options) -> None:
        self._source = re.sub(r"//.*", "", source)
        self._aliases = dict(re.findall(r"^using (\w+) = (.+);", self._source, re.MULTILINE))
        self._aliases |= dict(re.findall(r"^constexpr int (\w+) = (\d+);", source, re.MULTILINE))
        self._aliases |= {name: str(value) for name, value in options.items()}

    def converters(self, kernel: str) -> list[Callable[[Any], Any]]:
        """For each parameter, a function that makes an argument fit it."""
        (parameters,) = re.findall(rf"__launch_bounds__\(.*?\)\s+{kernel}\(([^)]*)\)", self._source)
        converters: list[Callable[[Any], Any]] = []
        for parameter in parameters.split(","):
            kind, *_, name = (word for word in re.findall(r"\w+", parameter) if word != "const")
            kind = self._resolve(kind)
            if kind == "void":  # another argument says what it points to
                converters.append(lambda array: array)
            elif "*" in parameter:
                converters.append(_pointer_to(kind, f"{kernel}: {name}"))
            elif kind in _STORED:
                converters.append(np.dtype(kind).type)
            else:
                converters.append(_record_of(self._struct(kind)))
        return converters

    def _resolve(self, name: str) -> str:
        if widened := re.fullmatch(r"widened<(\w+)>", name):
            return "float64" if self._resolve(widened[1]) == "float64" else "float32"
        if name not in _STORED and name in self._aliases:
            return self._resolve(self._aliases[name])
        return _DTYPES.get(name, name)

    def _struct(self, name: str) -> DType:
        (body,) = re.findall(rf"^struct {name} {{([^}}]*)}};", self._source, re.MULTILINE)
        fields: list[Any] = []
        for kind, members in re.findall(r"(\w+) ([^;]+);", body):
            for member, length in re.findall(r"(\w+)(?:\[(\w+)\])?", members):
                shape = (int(self._resolve(length)),) if length else ()
                fields.append((member, self._resolve(kind), shape))
        return np.dtype(fields, align=True)


def _pointer_to(kind: str, where: str) -> Callable[[Array], Array]:
    dtype = np.dtype(kind)

    def check(array: Array | None) -> Array:
        if array is None:
            return None  # a null pointer
        assert array.dtype == dtype, f"{where} must point to {dtype}, got {array.dtype}"
        return array

    return check


class _Record(np.ndarray[Any, Any]):
    """A host array of one element, which CuPy passes by value.

    Each launch asks for its interface, which NumPy takes microseconds to write out, so it is kept.
    """

    __slots__ = ("__array_interface__",)
    __array_interface__: Any


def _record_of(dtype: DType) -> Callable[[Any], Array]:
    as_bytes, packer = np.dtype(f"V{dtype.itemsize}"), _packer_for(dtype)
    interface, new_memory = np.zeros((), as_bytes).__array_interface__, ctypes.c_char * packer.size

    @functools.lru_cache(maxsize=64)  # a program repeats its shapes, and packing takes microseconds
    def pack(record: Any) -> Array:
        assert record._fields == dtype.names, f"expected {dtype.names}, got {record._fields}"
        numbers: list[Any] = []
        memory: Any = new_memory()
        for field in record:
            numbers += field if isinstance(field, tuple) else [field]
        packer.pack_into(memory, 0, *numbers)
        packed = _Record((), as_bytes, memory)
        packed.__array_interface__ = interface | {"data": (ctypes.addressof(memory), False)}
        return packed

    return pack


def _packer_for(dtype: DType) -> struct.Struct:
    """Its native alignment is the device's too."""
    fields = [dtype[name] for name in dtype.names or ()]
    codes = "".join(f"{math.prod(field.shape)}{field.base.char}" for field in fields)
    return struct.Struct(f"{codes}{dtype.itemsize - struct.calcsize(codes)}x")

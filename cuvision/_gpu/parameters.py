"""The types of a kernel's parameters, read from its source.

CuPy checks no types at a launch: a Python 0.5 reaches a ``float`` parameter as 0.0. So the source
is the one place that states them, and each argument is converted to what it says.
"""

import functools
import re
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

    def parameters(self, kernel: str) -> tuple[list[Callable[[Any], Any]], list[int]]:
        """For each, a function that makes an argument fit it. And which of them are pointers."""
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
        return converters, [at for at, text in enumerate(parameters.split(",")) if "*" in text]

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

    __array_interface__: Any = None


def _record_of(dtype: DType) -> Callable[[Any], Array]:
    @functools.lru_cache(maxsize=64)  # a program repeats its shapes, and packing takes microseconds
    def pack(record: Any) -> Array:
        assert record._fields == dtype.names, f"expected {dtype.names}, got {record._fields}"
        packed = np.array(tuple(record), dtype).view(f"V{dtype.itemsize}")
        described = packed.view(_Record)
        described.__array_interface__ = packed.__array_interface__
        return described

    return pack

"""The types of a kernel's parameters, read from its source.

CuPy checks no types at a launch: a Python 0.5 reaches a ``float`` parameter as 0.0. So the source
is the one place that states the types, and each argument is converted to the type declared there.
"""

import ctypes
import functools
import math
import re
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from cuvision._core.dtypes import Array, DType
from cuvision._gpu.sources import Options, integer_constants

_DTYPES = {"int": "int32", "float": "float32", "double": "float64"}
# Each number type's code in the `struct` module, which has none for bfloat16.
_CODES = {"uint8": "B", "uint16": "H", "int32": "i", "uint32": "I", "int64": "q", "uint64": "Q"}
_CODES |= {"float16": "e", "float32": "f", "float64": "d"}
_STORED = {*_CODES, "bfloat16"}
_KERNEL_HEAD = re.compile(
    r"__global__\s+void\s+(?:__launch_bounds__\((?P<bounds>.*?)\)\s*)?"
    r"(?P<name>\w+)\s*\((?P<parameters>[^()]*)\)\s*\{"
)


class KernelHead(NamedTuple):
    bounds: str  # the arguments of its __launch_bounds__, or "" if it has none
    parameters: list[str]


def find_kernels(source: str) -> dict[str, KernelHead]:
    """Each ``__global__`` function of a source, by its name."""
    code, kernels = _without_comments(source), {}
    for keyword in re.finditer(r"\b__global__\b", code):
        head = _KERNEL_HEAD.match(code, keyword.start())
        if head is None:
            declaration = " ".join(code[keyword.start() :].partition("{")[0].split())
            raise ValueError(
                f"cannot parse the kernel `{declaration}`: it must return void, have its launch "
                "bounds on one line, and have no parentheses among its parameters"
            )
        parameters = [text.strip() for text in head["parameters"].split(",") if text.strip()]
        kernels[head["name"]] = KernelHead(head["bounds"] or "", parameters)
    return kernels


def _without_comments(source: str) -> str:
    return re.sub(r"//.*", "", source)


class Declarations:
    """The aliases, constants and plain structs of one variant of a source."""

    def __init__(self, source: str, options: Options) -> None:
        self._source = _without_comments(source)
        self._aliases = dict(re.findall(r"^using (\w+) = (.+);", self._source, re.MULTILINE))
        for name, value in {**integer_constants(source), **options}.items():
            self._aliases[name] = str(value)

    def converters(self, kernel: str) -> list[Callable[[Any], Any]]:
        """For each of a kernel's parameters, a function that converts an argument to its type."""
        converters: list[Callable[[Any], Any]] = []
        for parameter in find_kernels(self._source)[kernel].parameters:
            kind, *_, name = (word for word in re.findall(r"\w+", parameter) if word != "const")
            kind = self._resolve(kind)
            if kind == "void":  # an untyped pointer: another argument gives its dtype
                converters.append(lambda array: array)
            elif "*" in parameter:
                converters.append(_pointer_checker(kind, f"{kernel}: {name}"))
            elif kind in _STORED:
                converters.append(np.dtype(kind).type)
            else:
                converters.append(_record_packer(self._struct(kind)))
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
                resolved = self._resolve(kind)
                dtype = resolved if resolved in _STORED else self._struct(resolved)
                fields.append((member, dtype, shape))
        return np.dtype(fields, align=True)


def _pointer_checker(kind: str, where: str) -> Callable[[Array], Array]:
    dtype = np.dtype(kind)

    def check(array: Array | None) -> Array:
        if array is None:
            return None  # a null pointer
        assert array.dtype == dtype, f"{where} must point to {dtype}, got {array.dtype}"
        return array

    return check


class _PackedRecord(np.ndarray[Any, Any]):
    """A host array of one element, which CuPy passes by value.

    Each launch reads `__array_interface__`, which takes NumPy microseconds to build, so it is
    cached.
    """

    __slots__ = ("__array_interface__",)
    __array_interface__: Any


def _record_packer(dtype: DType) -> Callable[[Any], Array]:
    as_bytes, packer = np.dtype(f"V{dtype.itemsize}"), struct.Struct(f"={_format_of(dtype)}")
    interface, new_memory = np.zeros((), as_bytes).__array_interface__, ctypes.c_char * packer.size

    @functools.lru_cache(maxsize=64)  # a program repeats its shapes, and packing takes microseconds
    def pack(record: Any) -> Array:
        memory: Any = new_memory()
        if type(record) is bytes:  # packed already
            memory.raw = record
        else:
            packer.pack_into(memory, 0, *_numbers_in(record, dtype))
        packed = _PackedRecord((), as_bytes, memory)
        packed.__array_interface__ = interface | {"data": (ctypes.addressof(memory), False)}
        return packed

    return pack


def _numbers_in(record: Any, dtype: DType) -> list[Any]:
    """Flatten a `NamedTuple`, whose fields are numbers, tuples of numbers, or other records."""
    assert record._fields == dtype.names, f"expected {dtype.names}, got {record._fields}"
    numbers: list[Any] = []
    for index, field in enumerate(record):
        if type(field) is tuple:
            numbers += field
        elif isinstance(field, tuple):
            numbers += _numbers_in(field, dtype[index])
        else:
            numbers.append(field)
    return numbers


def _format_of(dtype: DType) -> str:
    """The `struct` module's format for a structured dtype, with explicit padding."""
    codes, end = "", 0
    for field, offset, *_ in (dtype.fields or {}).values():
        code = (
            _format_of(field) if field.names else _CODES[field.base.name] * math.prod(field.shape)
        )
        codes, end = f"{codes}{offset - end}x{code}", offset + field.itemsize
    return f"{codes}{dtype.itemsize - end}x"

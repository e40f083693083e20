"""What an op receives while its GPU call is being planned: see ``_gpu/plans.py``.

A `Placeholder` stands for a GPU array, and a `Variable` for a value on the host. Neither can be
read, and CuPy refuses both. So code that bypasses the plan fails on the first call, and is not
silently skipped on later calls.
"""

import functools
import math
import operator
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple, NoReturn, TypeVar, cast

import numpy as np

from cuvision._core.dispatch import strides as views
from cuvision._core.dispatch.strides import Axes
from cuvision._core.dtypes import Array, DType

Function = TypeVar("Function", bound=Callable[..., Any])

ALIGNMENT = 16  # bytes: the most that any kernel needs, and the least that any allocator gives


class Buffer(NamedTuple):
    """The memory of one argument, or one allocation."""

    plan: Any
    slot: int  # where a running plan keeps its pointer
    device: Any
    misalignment: int = 0  # its address modulo ALIGNMENT
    write_error: str | None = None  # why it must not be written to


class Placeholder:
    """A view of a `Buffer`, with the array methods that ops use. They record steps in the plan."""

    __slots__ = ("buffer", "dtype", "itemsize", "ndim", "offset", "shape", "size", "strides")

    def __init__(
        self, buffer: Buffer, shape: Axes, dtype: DType, strides: Axes, offset: int = 0
    ) -> None:
        self.buffer, self.offset = buffer, offset
        self.shape, self.strides, self.ndim, self.size = (
            shape,
            strides,
            len(shape),
            math.prod(shape),
        )
        self.dtype, self.itemsize = dtype, dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, *_arguments: Any, **_options: Any) -> NoReturn:
        raise TypeError("a GPU array cannot be read while its call is being planned")

    @property
    def plan(self) -> Any:
        return self.buffer.plan

    @property
    def device(self) -> Any:
        return self.buffer.device

    @property
    def flags(self) -> SimpleNamespace:
        is_dense = views.is_c_contiguous(self.shape, self.strides, self.itemsize)
        return SimpleNamespace(c_contiguous=is_dense)

    def is_aligned(self, size: int) -> bool:
        """Whether its address is a multiple of `size` bytes, a power of two up to ALIGNMENT."""
        return (self.buffer.misalignment + self.offset) % size == 0

    @property
    def has_aligned_elements(self) -> bool:
        size = self.itemsize
        return self.is_aligned(size) and math.gcd(*self.strides) % size == 0

    def strided(self, shape: Axes, strides: Axes, dtype: DType | None = None) -> "Placeholder":
        dtype = self.dtype if dtype is None else dtype
        return Placeholder(self.buffer, shape, dtype, strides, self.offset)

    def view(self, dtype: Any) -> "Placeholder":
        """As another dtype of the same size, or as a smaller one if the last axis has length 1."""
        dtype = np.dtype(dtype)
        if dtype.itemsize == self.itemsize:
            return self.strided(self.shape, self.strides, dtype)
        assert self.shape[-1] == 1
        shape = *self.shape[:-1], self.itemsize // dtype.itemsize
        return self.strided(shape, (*self.strides[:-1], dtype.itemsize), dtype)

    def __getitem__(self, index: Any) -> "Placeholder":
        shape, strides, offset = views.indexed(self.shape, self.strides, index)
        return Placeholder(self.buffer, shape, self.dtype, strides, self.offset + offset)

    def transpose(self, *axes: int) -> "Placeholder":
        shape, strides = self.shape, self.strides
        return self.strided(tuple([shape[a] for a in axes]), tuple([strides[a] for a in axes]))

    def swapaxes(self, first: int, second: int) -> "Placeholder":
        axes = list(range(self.ndim))
        axes[first], axes[second] = second, first
        return self.transpose(*axes)

    def reshape(self, *shape: Any) -> "Placeholder":
        shape = views.with_unknown_length(shape[0] if type(shape[0]) is tuple else shape, self.size)
        strides = views.reshaped(self.shape, self.strides, shape, self.itemsize)
        return self.copy().reshape(shape) if strides is None else self.strided(shape, strides)

    def broadcast_to(self, shape: Axes) -> "Placeholder":
        expanded = self[(None,) * (len(shape) - self.ndim)]
        axes = zip(expanded.shape, shape, expanded.strides, strict=True)
        return self.strided(shape, tuple(step if have == want else 0 for have, want, step in axes))

    def empty_like(self, dtype: DType) -> "Placeholder":
        """A new dense array, whose axes are in the same order in memory as this one's."""
        if self.flags.c_contiguous:
            return cast(Placeholder, self.plan.empty(self.shape, dtype))
        order = sorted(range(self.ndim), key=lambda axis: -abs(self.strides[axis]))
        dense: Placeholder = self.plan.empty(self.transpose(*order).shape, dtype)
        return dense.transpose(*map(order.index, range(self.ndim)))

    def astype(self, dtype: DType) -> "Placeholder":
        copy = self.empty_like(dtype)
        copy[...] = self
        return copy

    def copy(self) -> "Placeholder":
        copy: Placeholder = self.plan.empty(self.shape, self.dtype)
        copy[...] = self
        return copy

    def __setitem__(self, index: Any, value: Any) -> None:
        self.plan.call(operator.setitem, self[index], Ellipsis, value)

    def __iadd__(self, other: "Placeholder") -> "Placeholder":
        self.plan.call(operator.iadd, self, other)
        return self

    def fill(self, value: int) -> None:
        if value == 0 and self.flags.c_contiguous:
            self.plan.clear(self)
        else:
            self[...] = value

    def sum(self, axis: int) -> "Placeholder":
        shape = self.shape[:axis] + self.shape[axis + 1 :]
        total = self.plan.call(operator.methodcaller("sum", axis), self)
        return cast(Placeholder, self.plan.adopt(total, shape, self.dtype))


class Variable:
    """A value on the host that may differ between calls which share a plan.

    If it depends only on the call's arguments, `sources` is a bit mask of those arguments, and
    `example` is its value in the call that is being planned. Its shape and dtype must not vary.
    """

    __slots__ = ("example", "plan", "slot", "sources")

    def __init__(
        self, plan: Any, slot: int, sources: int | None = None, example: Any = None
    ) -> None:
        self.plan, self.slot, self.sources, self.example = plan, slot, sources, example

    def __getattr__(self, name: str) -> Any:
        if name not in ("shape", "ndim", "size", "dtype"):
            raise AttributeError(f"a planned value has no {name}; compute it with `derived`")
        return getattr(np.asarray(self.example), name)

    def __len__(self) -> int:
        return len(self.example)

    def __bool__(self) -> NoReturn:
        raise TypeError("a plan must not depend on a value that varies; compute it with `derived`")

    def __eq__(self, other: object) -> NoReturn:
        self.__bool__()

    def reshape(self, *shape: int) -> Any:
        return derived(operator.methodcaller("reshape", shape), self)


def derived(function: Callable[..., Any], *arguments: Any) -> Any:
    """``function(*arguments)``. If any argument is a `Variable`, so is the result."""
    for argument in arguments:
        if type(argument) is Variable:
            return argument.plan.derive(function, *arguments)
    return function(*arguments)


def array_code(function: Function) -> Function:
    """Decorate a function that is written for real NumPy or CuPy arrays.

    A call on placeholders becomes a step of their plan. It returns a `Variable`, which the op may
    return, or turn into a placeholder with `plan.adopt`.
    """

    @functools.wraps(function)
    def run_or_plan(*arguments: Array) -> Any:
        for argument in arguments:
            if type(argument) is Placeholder:
                return argument.plan.call(function, *arguments)
        return function(*arguments)

    return cast(Function, run_or_plan)

"""A hook that lets the caller's framework supply the memory for results, as under `jax.jit`."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeAlias

from cuvision._core.dtypes import Array, DType

# Gives a contiguous array of that shape and type on the call's device, or None if it has none.
ResultAllocator: TypeAlias = Callable[[tuple[int, ...], DType], Array | None]

_allocator: ContextVar[ResultAllocator | None] = ContextVar("result_allocator", default=None)


def call_with_result_allocator(
    allocator: ResultAllocator, function: Callable[..., Any], arguments: dict[str, Any]
) -> Any:
    """``function(**arguments)``, in which each `new_result` asks `allocator` for memory first.

    An op allocates after it has checked its arguments, and before it runs a kernel. The op may
    still return different memory, such as a copy in another type.
    """
    token = _allocator.set(allocator)
    try:
        return function(**arguments)
    finally:
        _allocator.reset(token)


def allocate_result(shape: tuple[int, ...], dtype: DType) -> Array | None:
    allocator = _allocator.get()
    return None if allocator is None else allocator(shape, dtype)

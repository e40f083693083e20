"""``autocast``, and the result types that it changes."""

import functools
import inspect
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar, cast

from cuvision._core.checks import check_flag
from cuvision._core.dtypes import FLOAT16, FLOAT32, FLOAT64, DType, bfloat16, dtype_name, is_half
from cuvision.typing import DTypeLike

Function = TypeVar("Function", bound=Callable[..., Any])

# The half type of each enclosing block, innermost last. The stack is here, not in the autocast
# object, so that threads and tasks can share one object.
_blocks: ContextVar[tuple[DType | None, ...]] = ContextVar("autocast", default=(None,))


class autocast:
    """Choose result types for mixed precision, as a context manager or a decorator.

    Inside, matrix ops work in `dtype` and geometry ops give float32 in place of a half type.
    Sampling ops, such as `roi_align` and `grid_sample`, give their input's type as they do
    outside, and float64 is never touched. Blocks nest, and each thread and asyncio task has
    its own.

    Parameters
    ----------
    dtype : {"float16", "bfloat16"} or the dtype itself
    enabled : bool
        False turns off an enclosing autocast inside this block.

    Examples
    --------
    >>> import numpy as np, cuvision
    >>> features = np.ones((1, 1, 8, 8), np.float32)
    >>> with cuvision.autocast("float16"):
    ...     cuvision.roi_align(features, [[0, 1, 1, 5, 5]], 2).dtype
    dtype('float32')
    """

    def __init__(self, dtype: DTypeLike = "float16", enabled: bool = True) -> None:
        enabled = check_flag("autocast", "enabled", enabled)
        half = _half_dtype(dtype)
        self._half = half if enabled else None

    def __enter__(self) -> None:
        _blocks.set((*_blocks.get(), self._half))

    def __exit__(self, *exception: object) -> None:
        _blocks.set(_blocks.get()[:-1])

    def __call__(self, function: Function) -> Function:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(
                "autocast: cannot decorate a generator; use `with autocast()` inside it"
            )

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        @functools.wraps(function)
        async def call_and_await(*args: Any, **kwargs: Any) -> Any:
            with self:
                return await function(*args, **kwargs)

        return cast(Function, call_and_await if inspect.iscoroutinefunction(function) else call)


def _half_dtype(dtype: Any) -> DType:
    name = dtype_name(dtype)
    if name == "float16":
        return FLOAT16
    if name == "bfloat16":
        return bfloat16("autocast")
    hint = "; write @autocast() to decorate a function" if inspect.isfunction(dtype) else ""
    raise ValueError(f"autocast: dtype must be 'float16' or 'bfloat16', got {dtype!r}{hint}")


def autocast_dtype() -> DType | None:
    """The half type of the innermost block, or None outside one."""
    return _blocks.get()[-1]


def geometry_dtype(boxes: DType) -> DType:
    """The type in which a geometry op returns boxes or scores of the given type."""
    return FLOAT32 if autocast_dtype() is not None and is_half(boxes) else boxes


def matrix_dtype(op: str, **operands: DType) -> DType:
    """The one type that a matrix op casts its floating-point operands to, and returns."""
    half = autocast_dtype()
    dtypes = {dtype if half is None or dtype == FLOAT64 else half for dtype in operands.values()}
    if len(dtypes) > 1:
        listing = ", ".join(f"{name} {dtype}" for name, dtype in operands.items())
        raise TypeError(
            f"{op}: the operands must share a dtype, got {listing}; cast them, "
            "or use cuvision.autocast, which casts all but float64"
        )
    return dtypes.pop()

"""Memory for results that belongs to the caller's framework, as it does under `jax.jit`."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import TypeAlias

from cuvision._core.dtypes import Array, DType

# Gives a contiguous array of that shape and type on the call's device, or None if it has none.
Lender: TypeAlias = Callable[[tuple[int, ...], DType], Array | None]

_lender: ContextVar[Lender | None] = ContextVar("lender", default=None)


@contextlib.contextmanager
def lending(lender: Lender) -> Iterator[None]:
    """Have `lender` asked first for each `new_result`.

    An op asks once it has checked its arguments, and before it runs a kernel. It may still return
    other memory than it was lent, such as a copy in another type.
    """
    token = _lender.set(lender)
    try:
        yield
    finally:
        _lender.reset(token)


def borrow(shape: tuple[int, ...], dtype: DType) -> Array | None:
    lender = _lender.get()
    return None if lender is None else lender(shape, dtype)

"""Functions for kernels that emit their own LLVM IR.

These are numba's intrinsics without the template machinery, which searches all of numba's
registries at every call.
"""

import functools
from collections.abc import Callable
from typing import Any

from numba import types


class Primitive(types.Callable, types.Dummy):  # type: ignore[misc]
    """The numba type of one primitive."""

    def __init__(self, define: Callable[..., Any]) -> None:
        self.define = define
        self.variants: dict[tuple[Any, ...], Any] = {}  # (signature, emitter), by argument types
        super().__init__(define.__qualname__)

    @property
    def key(self) -> Any:
        return self.define

    def get_call_type(self, context: Any, args: Any, kws: Any) -> Any:
        if kws:
            raise TypeError(f"{self.name} takes no keyword arguments")
        if args not in self.variants:
            self.variants[args] = self.define(context, *args)
        if self.variants[args] is None:
            return None
        signature, _ = variant = self.variants[args]
        self.variants.setdefault(signature.args, variant)  # lowering knows only the signature
        return signature

    def get_impl_key(self, signature: Any) -> Callable[..., Any]:
        """The emitter of a signature that `get_call_type` gave."""
        return self.variants[signature.args][1]  # type: ignore[no-any-return]

    def get_call_signatures(self) -> Any:
        return (), True


def primitive(define: Callable[..., Any]) -> Callable[..., Any]:
    """Make a primitive from a function of the argument types, which are literal where they can be.

    It returns a signature and ``emit(context, builder, signature, arguments)``, or None to refuse.
    """

    @functools.wraps(define)
    def function(*_: Any) -> None:
        raise TypeError(f"{define.__name__} can be called only in a kernel")

    function._numba_type_ = Primitive(define)  # type: ignore[attr-defined]
    return function

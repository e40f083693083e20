"""Small conveniences for writing LLVM IR that works on scalars and vectors alike."""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

I1, I8, I16, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 16, 32, 64))


def operation(define: Callable[..., Any]) -> Callable[..., Any]:
    """Make a function for kernels out of one that returns a signature and an IR emitter."""
    function: Callable[..., Any] = intrinsic(prefer_literal=True)(define)
    return function


def shaped_like(value: Any, element: Any) -> Any:
    """The type with `value`'s number of lanes and the given element."""
    is_vector = isinstance(value.type, ir.VectorType)
    return ir.VectorType(element, value.type.count) if is_vector else element


def constant(kind: Any, number: float) -> Any:
    if isinstance(kind, ir.VectorType):
        return ir.Constant(kind, [ir.Constant(kind.element, number)] * kind.count)
    return ir.Constant(kind, number)


def shuffle(builder: Any, first: Any, second: Any, lanes: Sequence[int]) -> Any:
    """Pick lanes out of two vectors laid end to end."""
    picks = ir.Constant(ir.VectorType(I32, len(lanes)), list(lanes))
    return builder.shuffle_vector(first, second, picks)


def broadcast(builder: Any, scalar: Any, lanes: int) -> Any:
    single = builder.insert_element(ir.VectorType(scalar.type, 1)(ir.Undefined), scalar, I32(0))
    return shuffle(builder, single, single, [0] * lanes)


def call_llvm(builder: Any, name: str, result: Any, *arguments: Any, **options: Any) -> Any:
    """Call ``llvm.<name>``. In `name`, ``{}`` stands for the first vector type, or the result's."""
    kinds = [argument.type for argument in arguments]
    if "{}" in name:
        vectors = [kind for kind in (result, *kinds) if isinstance(kind, ir.VectorType)]
        name = name.format(
            f"v{vectors[0].count}{vectors[0].element.intrinsic_name}"
            if vectors
            else result.intrinsic_name
        )
    signature = ir.FunctionType(result, kinds)
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}")
    return builder.call(function, arguments, **options)

"""Small conveniences for writing LLVM IR that works on scalars and vectors alike."""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils

I1, I8, I16, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 16, 32, 64))


def shaped_like(value: Any, element: Any) -> Any:
    """The type with `value`'s number of lanes and the given element."""
    is_vector = isinstance(value.type, ir.VectorType)
    return ir.VectorType(element, value.type.count) if is_vector else element


def constant(kind: Any, number: float) -> Any:
    if isinstance(kind, ir.VectorType):
        return ir.Constant(kind, [ir.Constant(kind.element, number)] * kind.count)
    return ir.Constant(kind, number)


def shuffle(builder: Any, first: Any, second: Any, lanes: Sequence[int]) -> Any:
    """Pick `lanes` out of the concatenation of two vectors."""
    picks = ir.Constant(ir.VectorType(I32, len(lanes)), list(lanes))
    return builder.shuffle_vector(first, second, picks)


def transposed_fours(builder: Any, rows: Sequence[Any]) -> list[Any]:
    """Transpose each 4×4 block of four vectors, by shuffles that stay within 128-bit lanes."""
    lanes = rows[0].type.count

    def mixed(first: Any, second: Any, pattern: tuple[int, ...]) -> Any:
        parts = range(0, lanes, 4)
        picks = [part + pick % 4 + pick // 4 * lanes for part in parts for pick in pattern]
        return shuffle(builder, first, second, picks)

    zipped = [
        (mixed(rows[0], rows[1], pattern), mixed(rows[2], rows[3], pattern))
        for pattern in ((0, 4, 1, 5), (2, 6, 3, 7))
    ]
    return [mixed(*pair, pattern) for pair in zipped for pattern in ((0, 1, 4, 5), (2, 3, 6, 7))]


def broadcast(builder: Any, scalar: Any, lanes: int) -> Any:
    single = builder.insert_element(ir.VectorType(scalar.type, 1)(ir.Undefined), scalar, I32(0))
    return shuffle(builder, single, single, [0] * lanes)


def call_llvm(builder: Any, name: str, result: Any, *arguments: Any, **options: Any) -> Any:
    """Call ``llvm.<name>``.

    In `name`, ``{}`` stands for the first vector type among the result and the arguments, or for
    the result's type if all are scalars.
    """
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

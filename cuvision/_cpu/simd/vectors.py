"""Vectors for kernels. They are LLVM vectors, which LLVM splits to fit the CPU's registers.

Vectors take Python's operators. A scalar operand is converted to the vector's type, so
``vector * 0.5`` stays float32. Nothing is fused or reordered unless a kernel calls `fma`.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from cuvision._cpu.simd.llvm_ir import I1, I64, broadcast, call_llvm, shuffle
from cuvision._cpu.simd.primitives import primitive

Vector: TypeAlias = Any  # what kernels annotate vectors with


class VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, element: Any, lanes: int) -> None:
        self.element, self.lanes = element, lanes
        super().__init__(f"Vector({element}, {lanes})")


class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: VectorType) -> None:
        element = manager.lookup(kind.element).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, kind.lanes))


register_model(VectorType)(_VectorModel)


def element_of(kind: Any) -> Any:
    return kind.element if isinstance(kind, VectorType) else types.unliteral(kind)


def _leading_type(*kinds: Any) -> Any:
    """The type that operands are converted to: the first vector's, or else the first scalar's."""
    return next((kind for kind in kinds if isinstance(kind, VectorType)), element_of(kinds[0]))


def coerce(context: Any, builder: Any, value: Any, source: Any, target: Any) -> Any:
    if isinstance(source, VectorType):
        if source != target:
            raise TypeError(f"{source} where {target} is needed: use cast")
        return value
    scalar = context.cast(builder, value, source, element_of(target))
    return broadcast(builder, scalar, target.lanes) if isinstance(target, VectorType) else scalar


def _elementwise(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap ``emit(builder, is_float, *operands)``, converting the operands to one type."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = _leading_type(*signature.args)
        operands = [
            coerce(context, builder, value, source, kind)
            for value, source in zip(arguments, signature.args, strict=True)
        ]
        return emit(builder, isinstance(element_of(kind), types.Float), *operands)

    return codegen


def _define_operator(function: Any, emit: Callable[..., Any], gives_mask: bool = False) -> None:
    def typer(left: Any, right: Any) -> Any:
        kind = _leading_type(left, right)
        if not isinstance(kind, VectorType):
            return None
        return VectorType(types.boolean, kind.lanes) if gives_mask else kind

    type_callable(function)(lambda context: typer)
    for pair in ((VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)):
        lower_builtin(function, *pair)(_elementwise(emit))


def _instruction(for_floats: str, for_integers: str) -> Callable[..., Any]:
    def emit(builder: Any, is_float: bool, left: Any, right: Any) -> Any:
        return getattr(builder, for_floats if is_float else for_integers)(left, right)

    return emit


def _comparison(symbol: str) -> Callable[..., Any]:
    def emit(builder: Any, is_float: bool, left: Any, right: Any) -> Any:
        if not is_float:
            return builder.icmp_signed(symbol, left, right)
        compare = builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered
        return compare(symbol, left, right)

    return emit


for _name, _for_floats, _for_integers in (
    ("add", "fadd", "add"),
    ("iadd", "fadd", "add"),
    ("sub", "fsub", "sub"),
    ("mul", "fmul", "mul"),
    ("truediv", "fdiv", ""),
    ("and_", "", "and_"),
    ("iand", "", "and_"),
    ("or_", "", "or_"),
    ("lshift", "", "shl"),
    ("rshift", "", "ashr"),
):
    _define_operator(getattr(operator, _name), _instruction(_for_floats, _for_integers))
for _name, _symbol in dict(lt="<", le="<=", gt=">", ge=">=", eq="==", ne="!=").items():
    _define_operator(getattr(operator, _name), _comparison(_symbol), gives_mask=True)


def _choose(symbol: str) -> Callable[..., Any]:
    def emit(builder: Any, is_float: bool, left: Any, right: Any) -> Any:
        return builder.select(_comparison(symbol)(builder, is_float, left, right), left, right)

    return _elementwise(emit)


def _llvm_function(name: str) -> Callable[..., Any]:
    def emit(builder: Any, is_float: bool, *operands: Any) -> Any:
        return call_llvm(builder, name + ".{}", operands[0].type, *operands)

    return _elementwise(emit)


@primitive
def minimum(typing: Any, value: Any, bound: Any) -> Any:
    """The smaller of the two, and `bound` if either is NaN."""
    return _leading_type(value, bound)(value, bound), _choose("<")


@primitive
def maximum(typing: Any, value: Any, bound: Any) -> Any:
    """The larger of the two, and `bound` if either is NaN."""
    return _leading_type(value, bound)(value, bound), _choose(">")


@primitive
def fma(typing: Any, left: Any, right: Any, addend: Any) -> Any:
    """``left * right + addend``, fused where the CPU can."""
    return _leading_type(left, right, addend)(left, right, addend), _llvm_function("fmuladd")


@primitive
def fma_each(typing: Any, lefts: Any, right: Any, addends: Any) -> Any:
    """``fma(lefts[i], right, addends[i])`` for each i, as a tuple."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        factor = arguments[1]
        pairs = zip(
            *(cgutils.unpack_tuple(builder, vectors) for vectors in arguments[::2]), strict=True
        )
        sums = [call_llvm(builder, "fmuladd.{}", factor.type, a, factor, b) for a, b in pairs]
        return context.make_tuple(builder, lefts, sums)

    return lefts(lefts, lefts.dtype, lefts), codegen


@primitive
def floor(typing: Any, value: Any) -> Any:
    return value(value), _llvm_function("floor")


@primitive
def ceil(typing: Any, value: Any) -> Any:
    return value(value), _llvm_function("ceil")


@primitive
def round_to_even(typing: Any, value: Any) -> Any:
    return value(value), _llvm_function("rint")


@primitive
def magnitude(typing: Any, value: Any) -> Any:
    return value(value), _llvm_function("fabs")


@primitive
def square_root(typing: Any, value: Any) -> Any:
    return value(value), _llvm_function("sqrt")


@primitive
def where_each(typing: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    """``where(mask, chosen[i], otherwise[i])`` for each i, as a tuple."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(*(cgutils.unpack_tuple(builder, each) for each in arguments[1:]), strict=True)
        picked = [builder.select(arguments[0], *pair) for pair in pairs]
        return context.make_tuple(builder, chosen, picked)

    return chosen(mask, chosen, chosen), codegen


@primitive
def where(typing: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    kind = VectorType(element_of(_leading_type(chosen, otherwise)), mask.lanes)

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first, second = (
            coerce(context, builder, arguments[i], signature.args[i], kind) for i in (1, 2)
        )
        return builder.select(arguments[0], first, second)

    return kind(mask, chosen, otherwise), codegen


@primitive
def splat(typing: Any, scalar: Any, lanes: Any) -> Any:
    """A vector with `scalar` in every lane."""
    kind = VectorType(element_of(scalar), lanes.literal_value)

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return coerce(context, builder, arguments[0], scalar, kind)

    return kind(scalar, lanes), codegen


@primitive
def copies(typing: Any, value: Any, count: Any) -> Any:
    """A tuple of `count` copies of `value`."""
    kind = types.UniTuple(value, count.literal_value)

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.make_tuple(builder, kind, [arguments[0]] * kind.count)

    return kind(value, count), codegen


@primitive
def lane_numbers(typing: Any, lanes: Any) -> Any:
    """The int64 vector 0, 1, 2, ..."""
    count = lanes.literal_value

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return ir.Constant(ir.VectorType(I64, count), list(range(count)))

    return VectorType(types.int64, count)(lanes), codegen


@primitive
def repeat(typing: Any, vector: Any, times: Any) -> Any:
    """Repeat each lane `times` times, as `np.repeat` does."""
    picks = [lane for lane in range(vector.lanes) for _ in range(times.literal_value)]

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return shuffle(builder, arguments[0], arguments[0], picks)

    return VectorType(vector.element, len(picks))(vector, times), codegen


@primitive
def deinterleave(typing: Any, vector: Any, ways: Any) -> Any:
    """A tuple of `ways` shorter vectors, of which the i-th is ``vector[i::ways]``."""
    count = ways.literal_value
    kind = types.UniTuple(VectorType(vector.element, vector.lanes // count), count)

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        picks = [range(first, vector.lanes, count) for first in range(count)]
        parts = [shuffle(builder, arguments[0], arguments[0], lanes) for lanes in picks]
        return context.make_tuple(builder, kind, parts)

    return kind(vector, ways), codegen


def _woven_order(lanes: int, times: int) -> list[int]:
    """The source lane of each lane of `weave`'s result.

    In each group of 8 lanes, the first 4 are placed so that `repeat` moves them to the lower
    halves of registers.
    """
    per_half = 4 // times
    return sorted(range(lanes), key=lambda lane: (lane // 8, lane % 4 // per_half, lane))


def _reordering(vector: Any, times: Any, picks: list[int]) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return shuffle(builder, arguments[0], arguments[0], picks)

    return vector(vector, times), codegen


@primitive
def weave(typing: Any, vector: Any, times: Any) -> Any:
    """Permute lanes so that `repeat` and `deinterleave` stay within AVX2's 128-bit halves."""
    return _reordering(vector, times, _woven_order(vector.lanes, times.literal_value))


@primitive
def unweave(typing: Any, vector: Any, times: Any) -> Any:
    """The inverse of `weave`."""
    order = _woven_order(vector.lanes, times.literal_value)
    return _reordering(vector, times, [order.index(lane) for lane in range(vector.lanes)])


@primitive
def cast(typing: Any, value: Any, like: Any) -> Any:
    """`value` with the element type of `like`. A float must be in range to become an integer."""
    source, target = element_of(value), element_of(like)
    kind = VectorType(target, value.lanes) if isinstance(value, VectorType) else target

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if not isinstance(value, VectorType) or source == target:
            return coerce(context, builder, arguments[0], value, kind)
        grows = target.bitwidth > source.bitwidth
        convert = {
            (True, True): builder.fpext if grows else builder.fptrunc,
            (True, False): builder.fptosi,
            (False, True): builder.sitofp,
            (False, False): builder.sext if grows else builder.trunc,
        }[isinstance(source, types.Float), isinstance(target, types.Float)]
        return convert(arguments[0], context.get_value_type(kind))

    return kind(value, like), codegen


def _reduction(name: str, vector: Any) -> Any:
    kind, flags = ("f", ("nnan", "nsz")) if isinstance(vector.element, types.Float) else ("s", ())

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        element = arguments[0].type.element
        function = f"vector.reduce.{kind}{name}.{{}}"
        return call_llvm(builder, function, element, arguments[0], fastmath=flags)

    return vector.element(vector), codegen


@primitive
def lane_min(typing: Any, vector: Any) -> Any:
    """The smallest lane of a vector that holds no NaN."""
    return _reduction("min", vector)


@primitive
def lane_max(typing: Any, vector: Any) -> Any:
    """The largest lane of a vector that holds no NaN."""
    return _reduction("max", vector)


@primitive
def lane_sum(typing: Any, vector: Any) -> Any:
    """The sum of a float vector, by repeated halving, so that it rounds alike on every CPU."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        total = arguments[0]
        while half := total.type.count // 2:
            halves = (shuffle(builder, total, total, range(at, at + half)) for at in (0, half))
            total = builder.fadd(*halves)
        return builder.extract_element(total, I64(0))

    return vector.element(vector), codegen


@primitive
def mask_bits(typing: Any, mask: Any) -> Any:
    """A mask as an integer, with lane 0 in its lowest bit."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.zext(builder.bitcast(arguments[0], ir.IntType(mask.lanes)), I64)

    return types.int64(mask), codegen


@primitive
def all_lanes(typing: Any, mask: Any) -> Any:
    """Whether all of a mask's lanes are set."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(arguments[0], ir.IntType(mask.lanes))
        return builder.icmp_signed("==", bits, bits.type(-1))

    return types.boolean(mask), codegen


@primitive
def lowest_bit(typing: Any, bits: Any) -> Any:
    """The position of the lowest set bit of an int64 that is not 0."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], I1(1))

    return types.int64(types.int64), codegen


@primitive
def highest_bit(typing: Any, bits: Any) -> Any:
    """The position of the highest set bit of an int64 that is not 0."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.sub(I64(63), builder.ctlz(arguments[0], I1(1)))

    return types.int64(types.int64), codegen


@primitive
def count_bits(typing: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, _, args: builder.ctpop(args[0])

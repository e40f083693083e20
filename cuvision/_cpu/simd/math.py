"""Sort keys, and vectorised transcendental functions (LLVM's own make a call for each lane)."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from cuvision._cpu.jit import inline
from cuvision._cpu.simd.llvm_ir import I32, I64, call_llvm, constant, shaped_like
from cuvision._cpu.simd.primitives import primitive
from cuvision._cpu.simd.vectors import (
    Vector,
    cast,
    coerce,
    element_of,
    floor,
    fma,
    magnitude,
    maximum,
    minimum,
    round_to_even,
    where,
)

# Taylor coefficients, the highest first: enough for float64 over the reduced ranges.
_SINE = tuple((-1) ** n / math.factorial(2 * n + 1) for n in range(8, 0, -1))
_COSINE = tuple((-1) ** n / math.factorial(2 * n) for n in range(8, 0, -1))
_EXPONENTIAL = tuple(1 / math.factorial(n) for n in range(13, -1, -1))
_EXPM1 = _EXPONENTIAL[:-1]
_ATANH = tuple(1 / n for n in range(33, 0, -2))
_ATAN = tuple((-1) ** n / (2 * n + 1) for n in range(20, -1, -1))
# ln 2, split into a head whose multiples are exact in float32, and a tail (Cody-Waite).
_LN2_HEAD, _LN2_TAIL = 0.693359375, -2.1219444005469058e-4


@primitive
def epsilon(typing: Any, like: Any) -> Any:
    """The machine epsilon of the element type of `like`."""
    kind = element_of(like)
    gap = float(np.finfo(kind.name).eps)
    return kind(like), lambda context, *_: context.get_constant(kind, gap)


@primitive
def _polynomial(typing: Any, x: Any, coefficients: Any, for_float32: Any) -> Any:
    """Evaluate a polynomial by Horner's rule. float32 uses only the last `for_float32` terms."""
    skipped = len(coefficients) - for_float32.literal_value if x.element == types.float32 else 0

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first, *rest = (
            coerce(context, builder, term, types.float64, x)
            for term in cgutils.unpack_tuple(builder, arguments[1])[skipped:]
        )
        for term in rest:
            first = call_llvm(builder, "fmuladd.{}", first.type, first, arguments[0], term)
        return first

    return x(x, coefficients, for_float32), codegen


@inline
def wrap_degrees(degrees: Vector) -> Vector:
    """The same angle, between -180 and 180."""
    return fma(round_to_even(degrees / 360), -360, degrees)


@inline
def cos_sin(angle: Vector, start: Any) -> tuple[Vector, Vector]:
    """The cosine and sine of ``angle - start``, in degrees. Both come from `wrap_degrees`.

    Multiples of 90 give exact results.
    """
    degrees = angle - start
    # Recover the subtraction's rounding error (two-sum), which matters near multiples of 90.
    from_start = angle - degrees
    error = (angle - (degrees + from_start)) + (from_start - start)
    quarters = round_to_even(degrees * (1 / 90))
    x = (degrees - quarters * 90 + error) * (math.pi / 180)
    cos = fma(_polynomial(x * x, _COSINE, 5), x * x, 1)
    sin = fma(_polynomial(x * x, _SINE, 4), x * x * x, x)
    quadrant = quarters - floor(quarters * 0.25) * 4
    is_odd = (quadrant == 1) | (quadrant == 3)
    cos, sin = where(is_odd, 0 - sin, cos), where(is_odd, cos, sin)
    return where(quadrant >= 2, 0 - cos, cos), where(quadrant >= 2, 0 - sin, sin)


@inline
def exp(x: Vector) -> Vector:
    """e to the power x. It is 0 for NaN, and where the result would be denormal."""
    x = minimum(maximum(x, -1000), 1000)
    doublings = round_to_even(x * (1 / math.log(2)))
    return _exp_of_remainder(x, doublings) * _power_of_two(doublings)


@inline
def decay(x: Vector) -> Vector:
    """``exp(-|x|)``, in a third fewer steps than `exp`. It keeps NaN, and flushes denormals."""
    bias, unit = (127, 2.0**23) if epsilon(x) > 1e-10 else (1023, 2.0**52)
    x = maximum(-bias * math.log(2), 0 - magnitude(x))
    # Adding a large number rounds to an integer, and leaves that in the lowest bits.
    shifted = fma(x, 1 / math.log(2), 1.5 * unit + bias)
    return _exp_of_remainder(x, shifted - (1.5 * unit + bias)) * _low_bits_as_exponent(shifted)


@inline
def _exp_of_remainder(x: Vector, doublings: Vector) -> Vector:
    rest = fma(doublings, -_LN2_TAIL, fma(doublings, -_LN2_HEAD, x))
    return _polynomial(rest, _EXPONENTIAL, 8)


@inline
def expm1(x: Vector) -> Vector:
    """``exp(x) - 1``, which stays accurate near 0."""
    return where(magnitude(x) < 0.3, _polynomial(x, _EXPM1, 7) * x, exp(x) - 1)


@inline
def log(x: Vector) -> Vector:
    """The natural logarithm: minus infinity at 0, and NaN below it."""
    is_small = x < 2.0**-100  # it may be denormal, with no exponent to read
    mantissa, exponent = _split_exponent(where(is_small, x * 2.0**100, x))
    exponent = where(is_small, exponent - 100, exponent)
    # log(m) = 2 atanh((m - 1) / (m + 1))
    ratio = (mantissa - 1) / (mantissa + 1)
    series = _polynomial(ratio * ratio, _ATANH, 5) * ratio * 2
    result = fma(exponent, _LN2_HEAD, fma(exponent, _LN2_TAIL, series))
    return where(x > 0, where(x < np.inf, result, x), where(x == 0, x - np.inf, np.nan))


@inline
def log1p_of_fraction(x: Vector) -> Vector:
    """``log(1 + x)`` for x from 0 to 1. It stays accurate near 0."""
    ratio = x / (x + 2)
    return _polynomial(ratio * ratio, _ATANH, 7) * ratio * 2


@inline
def arctan(x: Vector) -> Vector:
    # Subtract the nearest multiple of 45 degrees, which leaves a tangent of at most tan 22.5.
    size = magnitude(x)
    is_steep, is_flat = size > math.sqrt(2) + 1, size < math.sqrt(2) - 1
    rise = where(is_flat, size, where(is_steep, -1, size - 1))
    rest = rise / where(is_flat, 1, where(is_steep, size, size + 1))
    start = where(is_flat, 0, where(is_steep, cast(math.pi / 2, x), math.pi / 4))
    angle = fma(_polynomial(rest * rest, _ATAN, 9), rest, start)
    return where(x < 0, 0 - angle, angle)


@primitive
def _split_exponent(typing: Any, x: Any) -> Any:
    """(m, e) such that x = m * 2**e, with m between the square roots of 1/2 and of 2."""
    info = np.finfo(x.element.name)
    least_mantissa = int(np.array(0.5**0.5, info.dtype).view(f"i{info.bits // 8}"))
    kind = types.UniTuple(x, 2)

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (value,) = arguments
        bits = builder.bitcast(value, shaped_like(value, I64 if info.bits == 64 else I32))
        shift = constant(bits.type, info.nmant)
        exponent = builder.ashr(builder.sub(bits, constant(bits.type, least_mantissa)), shift)
        mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, shift)), value.type)
        return context.make_tuple(builder, kind, [mantissa, builder.sitofp(exponent, value.type)])

    return kind(x), codegen


@primitive
def _power_of_two(typing: Any, exponent: Any) -> Any:
    info = np.finfo(exponent.element.name)

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        narrow = shaped_like(arguments[0], I32)
        biased = builder.add(
            builder.fptosi(arguments[0], narrow), constant(narrow, info.maxexp - 1)
        )
        biased = call_llvm(builder, "smax.{}", narrow, biased, constant(narrow, 0))
        infinite = constant(narrow, 2 * info.maxexp - 1)
        biased = call_llvm(builder, "smin.{}", narrow, biased, infinite)
        if info.bits == 64:
            biased = builder.zext(biased, shaped_like(biased, I64))
        bits = builder.shl(biased, constant(biased.type, info.nmant))
        return builder.bitcast(bits, arguments[0].type)

    return exponent(exponent), codegen


@primitive
def _low_bits_as_exponent(typing: Any, x: Any) -> Any:
    info = np.finfo(x.element.name)

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(arguments[0], shaped_like(arguments[0], ir.IntType(info.bits)))
        shifted = builder.shl(bits, constant(bits.type, info.nmant))
        return builder.bitcast(shifted, arguments[0].type)

    return x(x), codegen


@primitive
def arctan2(typing: Any, y: Any, x: Any) -> Any:
    """Calls the C library for each lane, so that multiples of 45 degrees come out exactly."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function = context.get_function(math.atan2, y.element(y.element, y.element))
        result = arguments[0]
        for lane in map(I32, range(y.lanes)):
            angle = function(builder, [builder.extract_element(part, lane) for part in arguments])
            result = builder.insert_element(result, angle, lane)
        return result

    return y(y, y), codegen


@primitive
def descending_key(typing: Any, score: Any) -> Any:
    """A 64-bit key whose unsigned order is descending `score`, with NaN first.

    A float32's key is in the upper 32 bits.
    """

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (value,) = arguments
        sign, rest = I64(-(2**63)), I64(2**63 - 1)
        if isinstance(score, types.Integer):
            return builder.xor(value, rest) if score.signed else builder.not_(value)
        if score == types.float32:
            bits = builder.shl(builder.zext(builder.bitcast(value, I32), I64), I64(32))
        else:
            bits = builder.bitcast(value, I64)
        # The key is 2**63 minus the signed magnitude, so -0 and 0 get the same key.
        key = builder.select(builder.icmp_signed("<", bits, I64(0)), bits, builder.sub(sign, bits))
        return builder.select(builder.fcmp_unordered("uno", value, value), I64(0), key)

    return types.int64(score), codegen

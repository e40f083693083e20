"""Storage-only types, which load as float32: float16, bfloat16, uint8 and uint16.

numba has no half types, so half arrays reach kernels as raw bits. An element type must be named
after a NumPy dtype, so int16 stands for bfloat16. No kernel takes real int16 data.
"""

from typing import Any

from llvmlite import ir
from numba import from_dtype, types

from cuvision._core.dtypes import DType, is_bfloat16
from cuvision._cpu.simd.llvm_ir import I16, I32, constant, shaped_like
from cuvision._cpu.simd.target import HAS_FLOAT16_INSTRUCTIONS

FLOAT16_BITS = types.Integer("float16", 16, signed=False)
BFLOAT16_BITS = types.int16
_PIXEL_INTEGERS = types.uint8, types.uint16

_FLOAT = ir.FloatType()
_SIGN = 0x8000_0000
_REBIAS = (127 - 15) << 23  # float32's exponent bias less float16's, in the exponent field


def stored_type(dtype: DType) -> Any:
    """The element type that an array of `dtype` has in a kernel."""
    if is_bfloat16(dtype):
        return BFLOAT16_BITS
    return FLOAT16_BITS if dtype.char == "e" else from_dtype(dtype)


def value_type(stored: Any) -> Any:
    """The type that an array's elements have once loaded."""
    return types.float32 if stored in (FLOAT16_BITS, BFLOAT16_BITS, *_PIXEL_INTEGERS) else stored


def widen(builder: Any, stored: Any, value: Any) -> Any:
    """Convert a loaded scalar or vector from the type `stored` to its `value_type`."""
    if stored == value_type(stored):
        return value
    floats = shaped_like(value, _FLOAT)
    if stored in _PIXEL_INTEGERS:
        return builder.uitofp(value, floats)
    if stored == FLOAT16_BITS and HAS_FLOAT16_INSTRUCTIONS:
        return builder.fpext(builder.bitcast(value, shaped_like(value, ir.HalfType())), floats)
    bits = builder.zext(value, shaped_like(value, I32))
    if stored == FLOAT16_BITS:
        return builder.bitcast(_widen_float16_bits(builder, bits), floats)
    return builder.bitcast(builder.shl(bits, constant(bits.type, 16)), floats)


def narrow(context: Any, builder: Any, stored: Any, value: Any) -> Any:
    """Convert a scalar or vector to the type `stored`, rounding half to even."""
    wanted = shaped_like(value, context.get_value_type(value_type(stored)))
    if value.type != wanted:  # float32 sums for a float64 result, or the reverse
        value = (builder.fpext if stored == types.float64 else builder.fptrunc)(value, wanted)
    if stored == value_type(stored):
        return value
    if stored in _PIXEL_INTEGERS:
        return _saturate(builder, value, stored.bitwidth)
    halves = shaped_like(value, I16)
    if stored == FLOAT16_BITS and HAS_FLOAT16_INSTRUCTIONS:
        return builder.bitcast(builder.fptrunc(value, shaped_like(value, ir.HalfType())), halves)
    bits = builder.bitcast(value, shaped_like(value, I32))
    if stored == FLOAT16_BITS:
        rounded, nan = _narrow_float16_bits(builder, bits), 0x7E00
    else:
        rounded, nan = _shift_rounding(builder, bits, 16), 0x7FC0
    is_nan = builder.fcmp_unordered("uno", value, value)
    return builder.trunc(builder.select(is_nan, constant(bits.type, nan), rounded), halves)


def _saturate(builder: Any, value: Any, width: int) -> Any:
    """Round and clamp to `width` unsigned bits. NaN fails the first comparison, and becomes 0."""
    # Floats from 2**23 on are 1 apart, so the addition rounds, and the low bits are the answer.
    zero = 2.0**23 + 2**width
    value = builder.fadd(value, constant(value.type, zero))
    for symbol, limit in ((">", zero), ("<", zero + 2**width - 1)):
        bound = constant(value.type, limit)
        value = builder.select(builder.fcmp_ordered(symbol, value, bound), value, bound)
    bits = builder.bitcast(value, shaped_like(value, I32))
    return builder.trunc(bits, shaped_like(value, ir.IntType(width)))


def _shift_rounding(builder: Any, bits: Any, places: int) -> Any:
    """``bits >> places``, rounded half to even."""
    shift = constant(bits.type, places)
    odd = builder.and_(builder.lshr(bits, shift), constant(bits.type, 1))
    nudge = builder.add(odd, constant(bits.type, (1 << (places - 1)) - 1))
    return builder.lshr(builder.add(bits, nudge), shift)


def _widen_float16_bits(builder: Any, bits: Any) -> Any:
    def word(number: int) -> Any:
        return constant(bits.type, number)

    floats = shaped_like(bits, _FLOAT)
    magnitude = builder.and_(bits, word(0x7FFF))
    is_special = builder.icmp_unsigned(">=", magnitude, word(0x7C00))
    rebias = builder.select(is_special, word(2 * _REBIAS), word(_REBIAS))
    normal = builder.add(builder.shl(magnitude, word(13)), rebias)
    subnormal = builder.fmul(builder.sitofp(magnitude, floats), constant(floats, 2.0**-24))
    is_subnormal = builder.icmp_unsigned("<", magnitude, word(0x0400))
    unsigned = builder.select(is_subnormal, builder.bitcast(subnormal, bits.type), normal)
    return builder.or_(unsigned, builder.and_(builder.shl(bits, word(16)), word(_SIGN)))


def _narrow_float16_bits(builder: Any, bits: Any) -> Any:
    def word(number: int) -> Any:
        return constant(bits.type, number)

    floats = shaped_like(bits, _FLOAT)
    magnitude = builder.and_(bits, word(_SIGN - 1))
    normal = _shift_rounding(builder, builder.sub(magnitude, word(_REBIAS)), 13)
    normal = builder.select(builder.icmp_unsigned("<", normal, word(0x7C00)), normal, word(0x7C00))
    # Floats just above 0.5 are 2**-24 apart, as subnormal halves are, so adding 0.5 rounds.
    shifted = builder.fadd(builder.bitcast(magnitude, floats), constant(floats, 0.5))
    subnormal = builder.and_(builder.bitcast(shifted, bits.type), word(0x07FF))
    is_subnormal = builder.icmp_unsigned("<", magnitude, word(_REBIAS + (1 << 23)))
    unsigned = builder.select(is_subnormal, subnormal, normal)
    return builder.or_(unsigned, builder.lshr(builder.and_(bits, word(_SIGN)), word(16)))

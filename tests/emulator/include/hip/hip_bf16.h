// As much of HIP's bfloat16 as CuPy's own kernels use.
#pragma once

struct __hip_bfloat16 {
  unsigned short bits;
  __hip_bfloat16() = default;
  __hip_bfloat16(float value) {
    const unsigned word = __float_as_uint(value);
    bits = value != value ? 0x7fc0 : (word + 0x7fff + (word >> 16 & 1)) >> 16;
  }
  operator float() const { return __uint_as_float(unsigned(bits) << 16); }
};

inline unsigned short __bfloat16_as_ushort(__hip_bfloat16 value) { return value.bits; }
inline __hip_bfloat16 __ushort_as_bfloat16(unsigned short bits) { return __builtin_bit_cast(__hip_bfloat16, bits); }
inline bool __hisnan(__hip_bfloat16 value) { return isnan(float(value)); }
inline bool __hisinf(__hip_bfloat16 value) { return isinf(float(value)); }

// Integer keys that sort scores into descending order, with NaN first and -0 equal to 0.
#include "common/numbers.cuh"

// Keys rise as scores fall. They are made from bits because comparisons flush denormals to zero.
template <class Bits> INLINE Bits key_from_bits(Bits bits, Bits infinity) {
  const Bits sign = ~(~Bits(0) >> 1);
  if ((bits & ~sign) > infinity) return 0;
  return bits & sign ? bits : sign - bits;  // -0 and 0 both give `sign`
}
INLINE uint32 descending_key(float16 score) { return key_from_bits<uint32>(uint32(score.bits) << 16, 0x7c000000u); }
INLINE uint32 descending_key(bfloat16 score) { return key_from_bits<uint32>(uint32(score.bits) << 16, 0x7f800000u); }
INLINE uint32 descending_key(float score) { return key_from_bits<uint32>(__float_as_uint(score), 0x7f800000u); }
INLINE uint64 descending_key(double score) {
  return key_from_bits<uint64>(__double_as_longlong(score), 0x7ffull << 52);
}
INLINE uint64 descending_key(int64 score) { return uint64(score) ^ (~0ull >> 1); }
INLINE uint64 descending_key(uint64 score) { return ~score; }

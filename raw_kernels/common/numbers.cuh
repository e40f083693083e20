// Storage types, and the arithmetic that works on float and double alike.
#include "common/portability.cuh"

struct float16 { uint16 bits; };
struct bfloat16 { uint16 bits; };
using float32 = float;
using float64 = double;

// Halves, uint8 and uint16 are storage-only types: widen() converts them to the compute type.
template <class T> INLINE T widen(T value) { return value; }
INLINE float widen(float16 value) { return float16_bits_to_float(value.bits); }
INLINE float widen(bfloat16 value) { return __uint_as_float(uint32(value.bits) << 16); }
INLINE float widen(uint8 value) { return value; }
INLINE float widen(uint16 value) { return value; }

template <class T> using widened = decltype(widen(T()));

// Rounds half to even.
template <class T> INLINE T narrow(widened<T> value) { return value; }
template <> INLINE float16 narrow<float16>(float value) { return {float_to_float16_bits(value)}; }
template <> INLINE bfloat16 narrow<bfloat16>(float value) {
  const uint32 bits = __float_as_uint(value);
  return {uint16(value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
}
INLINE float saturated(float value, float highest) { return rint(value > 0 ? fmin(value, highest) : 0.f); }
template <> INLINE uint8 narrow<uint8>(float value) { return uint8(saturated(value, 255)); }
template <> INLINE uint16 narrow<uint16>(float value) { return uint16(saturated(value, 65535)); }

// narrow(), from either compute type. A float becomes a double by bit manipulation, so that float32 kernels never
// wait for the double-precision unit, which is slow on most cards. That conversion flushes denormals to zero.
template <class T, class Real> INLINE T stored_as(Real value) { return narrow<T>(widened<T>(value)); }
template <> INLINE double stored_as<double>(float value) {
  const uint32 bits = __float_as_uint(value), exponent = bits >> 23 & 0xff;
  const uint64 rebias = uint64(exponent == 0xff ? 2047 - 255 : 1023 - 127) << 52;
  const uint64 magnitude = exponent ? (uint64(bits & 0x7fffffff) << 29) + rebias : 0;
  return __longlong_as_double(int64(uint64(bits >> 31) << 63 | magnitude));
}

INLINE float infinity() { return __uint_as_float(0x7f800000u); }
INLINE float not_a_number() { return __uint_as_float(0x7fc00000u); }

template <class T> INLINE bool is_finite(T value) { return value - value == T(0); }

// A NaN `value` gives the bound, so the result is safe to convert to an index.
template <class T> INLINE T at_least(T value, T bound) { return value > bound ? value : bound; }
template <class T> INLINE T at_most(T value, T bound) { return value < bound ? value : bound; }
template <class T> INLINE T clamped(T value, T low, T high) { return at_most(at_least(value, low), high); }

// The machine epsilon.
template <class T> INLINE T epsilon() { return sizeof(T) == 4 ? T(0x1p-23) : T(0x1p-52); }

// is_first ? first : second, by value: a choice between two references would put both records in memory.
template <class T> INLINE T chosen(bool is_first, T first, T second) {
  if (is_first) second = first;
  return second;
}

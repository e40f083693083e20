// The device side of HIP for g++: included ahead of every kernel source.
#pragma once

#include <math.h>
#include <stddef.h>
#include <string.h>

#include <type_traits>
#include <utility>

#include "launch.h"

#define __HIPCC__ 1
#define __HIPCC_RTC__ 1
#define __HIP_DEVICE_COMPILE__ 1

#define __global__
#define __device__
#define __host__
#define __constant__
#define __launch_bounds__(...)
// Blocks run one at a time. Thread-local storage gathers a module's shared arrays in one segment,
// which the runtime measures, poisons and watches for races.
#define __shared__ static thread_local

#define EMULATOR_UNCHECKED __attribute__((no_sanitize("thread", "undefined")))

using dim3 = emulator::Dim3;
// Each is constant for as long as one thread can see, and so its loads go unchecked.
extern "C" const dim3 threadIdx, blockIdx, blockDim, gridDim;
extern "C" const int warpSize;

#ifndef EMULATOR_STRICT
#define EMULATOR_STRICT 0
#endif

inline void __syncthreads(int line = __builtin_LINE()) { emulator_barrier(0, line); }
inline int __syncthreads_count(int vote, int line = __builtin_LINE()) { return emulator_barrier(vote, line); }
inline int __syncthreads_or(int vote, int line = __builtin_LINE()) { return emulator_barrier(vote, line) != 0; }
inline void __threadfence() {}
// CuPy's headers spell __syncwarp this way on HIP, where a warp moves in step.
inline void __threadfence_block() { emulator_exchange(0, false); }

EMULATOR_UNCHECKED inline unsigned long long __ballot(int vote) {
  const emulator::Exchange* lanes = emulator_exchange(vote != 0, EMULATOR_STRICT);
  unsigned long long votes = 0;
  for (int lane = 0; lane < warpSize; ++lane) votes |= (lanes->present >> lane & lanes->value[lane] & 1) << lane;
  return votes;
}

template <class T> EMULATOR_UNCHECKED T __shfl(T value, int source, int width = warpSize) {
  static_assert(sizeof(T) <= 8);
  unsigned long long bits = 0;
  memcpy(&bits, &value, sizeof value);
  const emulator::Exchange* lanes = emulator_exchange(bits, EMULATOR_STRICT);
  memcpy(&value, &lanes->value[(emulator_lane() & -width) | (source & (width - 1))], sizeof value);
  return value;
}
template <class T> T __shfl_up(T value, unsigned distance, int width = warpSize) {
  const int lane = emulator_lane() % width;
  return __shfl(value, lane >= int(distance) ? lane - distance : lane, width);
}
template <class T> T __shfl_down(T value, unsigned distance, int width = warpSize) {
  const int lane = emulator_lane() % width;
  return __shfl(value, lane + int(distance) < width ? lane + distance : lane, width);
}
template <class T> T __shfl_xor(T value, int mask, int width = warpSize) {
  return __shfl(value, emulator_lane() ^ mask, width);
}

// Threads switch only at barriers, so plain code is atomic.
#define EMULATOR_ATOMIC(T, name, result, ...)                             \
  EMULATOR_UNCHECKED inline T name(T* address, ##__VA_ARGS__, T value) { \
    emulator_check_atomic(address, sizeof(T));                            \
    const T old = *address;                                               \
    *address = result;                                                    \
    return old;                                                           \
  }
#define EMULATOR_NUMBER_ATOMICS(T)                         \
  EMULATOR_ATOMIC(T, atomicAdd, old + value)               \
  EMULATOR_ATOMIC(T, atomicExch, value)                    \
  EMULATOR_ATOMIC(T, atomicMin, value < old ? value : old) \
  EMULATOR_ATOMIC(T, atomicMax, value > old ? value : old)
#define EMULATOR_INTEGER_ATOMICS(T)          \
  EMULATOR_NUMBER_ATOMICS(T)                 \
  EMULATOR_ATOMIC(T, atomicAnd, old & value) \
  EMULATOR_ATOMIC(T, atomicOr, old | value)  \
  EMULATOR_ATOMIC(T, atomicCAS, old == expected ? value : old, T expected)
EMULATOR_NUMBER_ATOMICS(float)
EMULATOR_NUMBER_ATOMICS(double)
EMULATOR_INTEGER_ATOMICS(int)
EMULATOR_INTEGER_ATOMICS(unsigned)
EMULATOR_INTEGER_ATOMICS(unsigned long long)

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __popcll(unsigned long long bits) { return __builtin_popcountll(bits); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int __ffsll(long long bits) { return __builtin_ffsll(bits); }
inline int __clz(int bits) { return bits ? __builtin_clz(bits) : 32; }
inline int __clzll(long long bits) { return bits ? __builtin_clzll(bits) : 64; }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline int __float_as_int(float value) { return __builtin_bit_cast(int, value); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
inline long long __double_as_longlong(double value) { return __builtin_bit_cast(long long, value); }
inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }

template <class A, class B, class T = std::enable_if_t<std::is_arithmetic_v<A> && std::is_arithmetic_v<B>,
                                                       std::common_type_t<A, B>>>
T min(A first, B second) {
  return T(second) < T(first) || first != first ? second : first;
}
template <class A, class B, class T = decltype(min<A, B>(A(), B()))> T max(A first, B second) {
  return T(second) > T(first) || first != first ? second : first;
}

struct __half_raw {
  unsigned short x;
};
struct half {
  unsigned short bits;
  half() = default;
  half(__half_raw raw) : bits(raw.x) {}
  half(float value) {
    using Floats = float __attribute__((vector_size(16)));
    bits = __builtin_ia32_vcvtps2ph(Floats{value}, 0)[0];
  }
  operator float() const {
    using Shorts = short __attribute__((vector_size(16)));
    return __builtin_ia32_vcvtph2ps(Shorts{short(bits)})[0];
  }
  operator __half_raw() const { return {bits}; }
};
#define _Float16 half  // g++ has the type only from version 12 on
inline unsigned short __half_as_ushort(half value) { return value.bits; }
inline half __ushort_as_half(unsigned short bits) { return __half_raw{bits}; }

namespace emulator {

template <class T>
constexpr char kind_of =
    std::is_pointer_v<T> ? 'p' : std::is_floating_point_v<T> ? 'f' : std::is_integral_v<T> ? 'i' : 'r';

template <auto function> struct Entry;
template <class... Parameters, void (*function)(Parameters...)> struct Entry<function> {
  static constexpr int count = sizeof...(Parameters);
  static constexpr char kinds[] = {kind_of<Parameters>..., 0};
  static constexpr int sizes[] = {int(sizeof(Parameters))..., 0};

  template <size_t... position>
  EMULATOR_UNCHECKED static void call(void** arguments, std::index_sequence<position...>) {
    function(*static_cast<Parameters*>(arguments[position])...);
  }
  EMULATOR_UNCHECKED static void run_thread(void** arguments) { call(arguments, std::make_index_sequence<count>()); }
};

constexpr int first_bound(int threads = 1024, int = 0) { return threads; }

}  // namespace emulator

// The compiler appends this for each kernel, with the arguments of its __launch_bounds__.
#define EMULATOR_EXPORT(name, ...)                                                                           \
  extern "C" __attribute__((visibility("default"))) const emulator::Kernel emulator_kernel_##name = {        \
      #name, emulator::Entry<name>::run_thread, emulator::first_bound(__VA_ARGS__), emulator::Entry<name>::count, \
      emulator::Entry<name>::kinds, emulator::Entry<name>::sizes};

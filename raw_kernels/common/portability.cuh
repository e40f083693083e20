// All that differs between CUDA and ROCm. Run-time compilers have no standard headers.
//
// The loader turns off contraction, so a multiply and an add are fused only where fma() is written.

using int64 = long long;
using uint64 = unsigned long long;
using uint32 = unsigned int;
using uint16 = unsigned short;
using uint8 = unsigned char;

#define INLINE __device__ inline __attribute__((always_inline))

#ifdef __HIPCC_RTC__

INLINE float float16_bits_to_float(uint16 bits) { return __builtin_bit_cast(_Float16, bits); }
INLINE uint16 float_to_float16_bits(float value) {
  return __builtin_bit_cast(uint16, static_cast<_Float16>(value));
}

// The ballot of this thread's group of 32, whether warps are 32 or 64 wide. Blocks must be 1-D.
INLINE uint32 ballot_32(bool vote) { return uint32(__ballot(vote) >> (threadIdx.x % warpSize & 32)); }
// Whether all the warp's currently active threads vote true. Results must not depend on the answer, only speed.
INLINE bool all_active(bool vote) { return !__ballot(!vote); }
// A butterfly shuffle: the value from the lane whose number is this lane's xor `flip`, which is under 32.
template <class T> INLINE T shuffle_xor(T value, int flip) { return __shfl_xor(value, flip, 32); }

// Loads with one instruction. Clang would load a struct's fields separately, and merge only some of the loads.
template <class T> INLINE T load_16_bytes(const void* address) {
  typedef uint32 Words __attribute__((vector_size(16), may_alias));
  const Words words = *static_cast<const Words*>(address);
  T value;
  __builtin_memcpy(&value, &words, 16);
  return value;
}

// A shared-memory copy of a kernel parameter, which AMD would otherwise keep in its few scalar registers throughout.
// The copy is valid after the next barrier, and there is only one copy per type.
template <class T> INLINE const T& in_shared_on_amd(const T& parameter) {
  __shared__ T copy;
  if (threadIdx.x == 0) copy = parameter;
  return copy;
}

#else

// Inline PTX, because cuda_fp16.h is not installed with every NVRTC.
INLINE float float16_bits_to_float(uint16 bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}
INLINE uint16 float_to_float16_bits(float value) {
  uint16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

INLINE uint32 ballot_32(bool vote) { return __ballot_sync(0xffffffffu, vote); }
INLINE bool all_active(bool vote) { return __all_sync(__activemask(), vote); }
template <class T> INLINE T shuffle_xor(T value, int flip) { return __shfl_xor_sync(0xffffffffu, value, flip); }
template <class T> INLINE T load_16_bytes(const void* address) { return *static_cast<const T*>(address); }
template <class T> INLINE const T& in_shared_on_amd(const T& parameter) { return parameter; }

#endif

// A block's sum, in a fixed order.
#include "common/block_size.cuh"
#include "common/portability.cuh"

// Writes the sum of every thread's `value` to *out. Every thread of the block must call it, once.
template <class T> INLINE void store_block_sum(T value, T* out) {
  __shared__ T warp_sums[THREADS / 32];
#pragma unroll
  for (int flip = 16; flip; flip /= 2) value += shuffle_xor(value, flip);
  if (threadIdx.x % 32 == 0) warp_sums[threadIdx.x / 32] = value;
  __syncthreads();
  if (threadIdx.x) return;
#pragma unroll
  for (int warp = 1; warp < THREADS / 32; ++warp) value += warp_sums[warp];
  *out = value;
}

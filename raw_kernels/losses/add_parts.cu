// Adds up the blocks' sums of a loss.
//
// Options:
//   REAL  the compute type
#include "common/numbers.cuh"
#include "losses/sums.cuh"

using real = REAL;

// One block owns all the parts.
extern "C" __global__ void __launch_bounds__(THREADS)
add_parts(const real* __restrict__ parts, int count, real* __restrict__ total) {
  real sum = 0;
  for (int at = threadIdx.x; at < count; at += THREADS) sum += parts[at];
  store_block_sum(sum, total);
}

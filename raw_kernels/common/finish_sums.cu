// Converts the fixed-point sums of atomic_sums.cuh into a gradient.
//
// Options:
//   DATA  the gradient's storage type
#include "common/block_size.cuh"
#include "common/numbers.cuh"

using data_t = DATA;
using real = widened<data_t>;

#include "common/atomic_sums.cuh"

// A thread owns one element at a time.
extern "C" __global__ void __launch_bounds__(THREADS)
finish_sums(const int64* __restrict__ totals, const uint32* __restrict__ peaks, int bits, int64 count,
            data_t* __restrict__ gradient) {
  for (int64 at = int64(blockIdx.x) * THREADS + threadIdx.x; at < count; at += int64(gridDim.x) * THREADS) {
    const int64 first = totals[WORDS * at];
    real sum = real(first);
    if (WORDS == 2) sum += ldexp(real(totals[WORDS * at + 1]), -bits);
    sum = ldexp(sum, -scale_for(peaks[at], bits));
    if (!is_finite_peak(peaks[at]))
      sum = first == POSITIVE ? infinity() : first == NEGATIVE ? -infinity() : not_a_number();
    gradient[at] = narrow<data_t>(sum);
  }
}

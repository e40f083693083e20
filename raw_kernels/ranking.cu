// Scores in the order that suppression visits them: falling, NaN first, ties to the lower index.
//
// Options:
//   SCORE  the scores' storage type
//   KEY    uint64 for 8-byte scores, else uint32
#include "blocks.cuh"
#include "keys.cuh"

using score_t = SCORE;
using rank_key = KEY;

constexpr int SCORES_PER_BLOCK = 16;
constexpr int TILE = 2048;

// A thread owns one score, and writes its key for a library sort.
extern "C" __global__ void __launch_bounds__(THREADS)
write_keys(const score_t* __restrict__ scores, int64 step, int count, rank_key* __restrict__ keys) {
  const int64 index = int64(blockIdx.x) * THREADS + threadIdx.x;
  if (index < count) keys[index] = falling_key(scores[index * step]);
}

// The same for a label, in the one type that kernels compare labels in.
extern "C" __global__ void __launch_bounds__(THREADS)
write_label_keys(const score_t* __restrict__ labels, int64 step, int count, int64* __restrict__ keys) {
  const int64 index = int64(blockIdx.x) * THREADS + threadIdx.x;
  if (index < count) keys[index] = int64(falling_key(labels[index * step]));
}

// Sorts a few thousand scores in one launch: a score's place is the number that come before it.
// A block owns SCORES_PER_BLOCK scores, and each thread counts a share of the rivals of one.
extern "C" __global__ void __launch_bounds__(THREADS)
rank_by_counting(const score_t* __restrict__ scores, int64 step, int count, int64* __restrict__ order) {
  constexpr int SHARES = THREADS / SCORES_PER_BLOCK;
  __shared__ rank_key rivals[TILE];
  __shared__ int counts[SHARES][SCORES_PER_BLOCK];

  const int thread = threadIdx.x, member = thread % SCORES_PER_BLOCK, share = thread / SCORES_PER_BLOCK;
  const int index = int(blockIdx.x) * SCORES_PER_BLOCK + member;
  const rank_key key = index < count ? falling_key(scores[index * step]) : 0;
  int before = 0;
  for (int first = 0; first < count; first += TILE) {
    const int length = at_most(count - first, TILE);
    for (int rival = thread; rival < length; rival += THREADS)
      rivals[rival] = falling_key(scores[(first + rival) * step]);
    __syncthreads();
#pragma unroll 4
    for (int rival = share; rival < length; rival += SHARES)
      before += first + rival < index ? rivals[rival] <= key : rivals[rival] < key;
    __syncthreads();
  }
  counts[share][member] = before;
  __syncthreads();
  if (share == 0 && index < count) {
#pragma unroll
    for (int other = 1; other < SHARES; ++other) before += counts[other][member];
    order[before] = index;
  }
}

// Ranking scores in the order that suppression visits them: descending, NaN first, ties to the lower index.
//
// Options:
//   SCORE  the scores' storage type
//   KEY    uint64 for 8-byte scores, else uint32
#include "common/block_size.cuh"
#include "suppression/score_keys.cuh"

using score_t = SCORE;
using rank_key = KEY;

constexpr int SCORES_PER_BLOCK = 16;
constexpr int TILE = 2048;

// A thread owns one score, and writes its key for a library sort.
extern "C" __global__ void __launch_bounds__(THREADS)
write_keys(const score_t* __restrict__ scores, int64 step, int count, rank_key* __restrict__ keys) {
  const int64 index = int64(blockIdx.x) * THREADS + threadIdx.x;
  if (index < count) keys[index] = descending_key(scores[index * step]);
}

// A thread owns one float label, and writes its key as an int64, the type in which kernels compare labels.
extern "C" __global__ void __launch_bounds__(THREADS)
write_label_keys(const score_t* __restrict__ labels, int64 step, int count, int64* __restrict__ keys) {
  const int64 index = int64(blockIdx.x) * THREADS + threadIdx.x;
  if (index < count) keys[index] = int64(descending_key(labels[index * step]));
}

// Sorts a few thousand scores in one launch: a score's rank is the number of scores that come before it.
// A block owns SCORES_PER_BLOCK scores. A thread compares one of them with every SLICES-th score of the input.
extern "C" __global__ void __launch_bounds__(THREADS)
rank_by_counting(const score_t* __restrict__ scores, int64 step, int count, int64* __restrict__ order) {
  constexpr int SLICES = THREADS / SCORES_PER_BLOCK;
  __shared__ rank_key tile_keys[TILE];
  __shared__ int counts[SLICES][SCORES_PER_BLOCK];

  const int thread = threadIdx.x, score_in_block = thread % SCORES_PER_BLOCK, slice = thread / SCORES_PER_BLOCK;
  const int index = int(blockIdx.x) * SCORES_PER_BLOCK + score_in_block;
  const rank_key key = index < count ? descending_key(scores[index * step]) : 0;
  int before = 0;
  for (int first = 0; first < count; first += TILE) {
    const int length = at_most(count - first, TILE);
    for (int other_score = thread; other_score < length; other_score += THREADS)
      tile_keys[other_score] = descending_key(scores[(first + other_score) * step]);
    __syncthreads();
#pragma unroll 4
    for (int other_score = slice; other_score < length; other_score += SLICES)
      before += first + other_score < index ? tile_keys[other_score] <= key : tile_keys[other_score] < key;
    __syncthreads();
  }
  counts[slice][score_in_block] = before;
  __syncthreads();
  if (slice == 0 && index < count) {
#pragma unroll
    for (int other = 1; other < SLICES; ++other) before += counts[other][score_in_block];
    order[before] = index;
  }
}

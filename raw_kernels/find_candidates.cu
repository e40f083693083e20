// Lists each image's candidates for multi-class NMS, in no order. The options are candidates.cuh's.
//
// Image b's list starts at b * scan.capacity, and lengths[b], which starts from 0, counts it.
#include "candidates.cuh"
#include "walk.cuh"

constexpr int SCORES_PER_THREAD = 8;

// [B, lines, length] scores, with steps in elements. A line is one box's scores, or for the
// kernel that takes all pairs, one class's if that is how they lie.
struct Scan {
  int64 image_step, line_step, place_step;
  int64 capacity;
  int lines, length;
  int pairs_per_line, pairs_per_place;
};

// Keys, unlike comparisons, tell denormals apart. NaN has the key 0.
INLINE bool passes(rank_key key, wide_score least_score) { return key && key <= falling_key(least_score); }

// Where in its image's list this thread may put `count` candidates. One atomic serves the block.
INLINE int reserve(int count, int* length) {
  __shared__ int total, start;
  if (threadIdx.x == 0) total = 0;
  if (!__syncthreads_or(count)) return 0;
  const int offset = count ? atomicAdd(&total, count) : 0;
  __syncthreads();
  if (threadIdx.x == 0) start = atomicAdd(length, total);
  __syncthreads();
  return start + offset;
}

// A block owns a run of the scores of the image blockIdx.y.
extern "C" __global__ void __launch_bounds__(THREADS)
all_pairs(const score_t* __restrict__ scores, Scan scan, int first_image, wide_score least_score,
          rank_key* __restrict__ lists, int* __restrict__ lengths) {
  const int image = first_image + int(blockIdx.y);
  Walk walk(blockIdx.x * THREADS * SCORES_PER_THREAD + threadIdx.x, THREADS, scan.length);
  const score_t* own = scores + image * scan.image_step;
  Candidate found[SCORES_PER_THREAD];
  int count = 0;
#pragma unroll
  for (int turn = 0; turn < SCORES_PER_THREAD; ++turn, walk.step()) {
    const int64 line = at_most<int64>(walk.line, scan.lines - 1);  // no branch, so the loads go out together
    const rank_key key = falling_key(widen(own[line * scan.line_step + walk.place * scan.place_step]));
    const bool is_found = walk.line < scan.lines && passes(key, least_score);
    found[turn] = {is_found ? key : 0, uint32(line) * scan.pairs_per_line + walk.place * scan.pairs_per_place};
    count += is_found;
  }
  Candidate* list = reinterpret_cast<Candidate*>(lists) + image * scan.capacity + reserve(count, lengths + image);
#pragma unroll
  for (int turn = 0; turn < SCORES_PER_THREAD; ++turn)
    if (found[turn].key) *list++ = found[turn];
}

// A thread owns one box of the image blockIdx.y, and lists its best class.
extern "C" __global__ void __launch_bounds__(THREADS)
best_classes(const score_t* __restrict__ scores, Scan scan, int first_image, wide_score least_score,
             rank_key* __restrict__ lists, int* __restrict__ lengths) {
  const int image = first_image + int(blockIdx.y);
  const int64 box = int64(blockIdx.x) * THREADS + threadIdx.x;
  Candidate best = {~rank_key(0), 0};
  if (box < scan.lines) {
    const score_t* own = scores + image * scan.image_step + box * scan.line_step;
#pragma unroll 8
    for (int label = 0; label < scan.length; ++label) {
      const rank_key key = falling_key(widen(own[label * scan.place_step]));
      if (key && key < best.key) best = {key, rank_key(box * scan.length + label)};
    }
  }
  const bool is_found = passes(best.key, least_score);
  const int place = reserve(is_found, lengths + image);
  if (is_found) reinterpret_cast<Candidate*>(lists)[image * scan.capacity + place] = best;
}

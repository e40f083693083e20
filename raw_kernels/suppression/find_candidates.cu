// Lists each image's candidates for multi-class NMS, unordered. The options are those of candidates.cuh.
//
// Image b's list starts at b * scan.capacity, and its length is accumulated in lengths[b], which must start at 0.
#include "suppression/candidates.cuh"
#include "common/fast_division.cuh"

constexpr int SCORES_PER_THREAD = 8;

// [B, lines, length] scores, with steps in elements. A line is one box's scores. For all_pairs, it is one
// class's scores if those are adjacent in memory.
struct ScoreScan {
  int64 image_step, line_step, score_step;
  int64 capacity;
  int lines, length;
  int pairs_per_line, pairs_per_score;  // steps of the pair number, box * classes + class
};

// Compares keys, because a float comparison would flush denormals to zero. NaN has the key 0, and never passes.
INLINE bool passes(rank_key key, wide_score min_score) { return key && key <= descending_key(min_score); }

// Reserves `count` slots in the image's list for this thread, and returns the first. A block makes one global atomic.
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

// A block owns a run of the scores of the image blockIdx.y, and a thread every THREADS-th score of the run.
extern "C" __global__ void __launch_bounds__(THREADS)
all_pairs(const score_t* __restrict__ scores, ScoreScan scan, int first_image, wide_score min_score,
          rank_key* __restrict__ lists, int* __restrict__ lengths) {
  const int image = first_image + int(blockIdx.y);
  Walk walk(blockIdx.x * THREADS * SCORES_PER_THREAD + threadIdx.x, THREADS, scan.length);
  const score_t* image_scores = scores + image * scan.image_step;
  Candidate found[SCORES_PER_THREAD];
  int count = 0;
#pragma unroll
  for (int iteration = 0; iteration < SCORES_PER_THREAD; ++iteration, walk.step()) {
    const int64 line = at_most<int64>(walk.line, scan.lines - 1);  // no branch, so the loads go out together
    const rank_key key = descending_key(widen(image_scores[line * scan.line_step + walk.place * scan.score_step]));
    const bool is_found = walk.line < scan.lines && passes(key, min_score);
    found[iteration] = {is_found ? key : 0, uint32(line) * scan.pairs_per_line + walk.place * scan.pairs_per_score};
    count += is_found;
  }
  Candidate* list = reinterpret_cast<Candidate*>(lists) + image * scan.capacity + reserve(count, lengths + image);
#pragma unroll
  for (int iteration = 0; iteration < SCORES_PER_THREAD; ++iteration)
    if (found[iteration].key) *list++ = found[iteration];
}

// A thread owns one box of the image blockIdx.y, and lists its best class.
extern "C" __global__ void __launch_bounds__(THREADS)
best_classes(const score_t* __restrict__ scores, ScoreScan scan, int first_image, wide_score min_score,
             rank_key* __restrict__ lists, int* __restrict__ lengths) {
  const int image = first_image + int(blockIdx.y);
  const int64 box = int64(blockIdx.x) * THREADS + threadIdx.x;
  Candidate best = {~rank_key(0), 0};
  if (box < scan.lines) {
    const score_t* box_scores = scores + image * scan.image_step + box * scan.line_step;
#pragma unroll 8
    for (int label = 0; label < scan.length; ++label) {
      const rank_key key = descending_key(widen(box_scores[label * scan.score_step]));
      if (key && key < best.key) best = {key, rank_key(box * scan.length + label)};
    }
  }
  const bool is_found = passes(best.key, min_score);
  const int slot = reserve(is_found, lengths + image);
  if (is_found) reinterpret_cast<Candidate*>(lists)[image * scan.capacity + slot] = best;
}

// Lists each image's candidates for multi-class NMS, unordered. The options are those of candidates.cuh.
//
// Image b's list starts at b * scan.capacity, and its length is accumulated in lengths[b * scan.length_step],
// which must start at 0. `objectness` and `thresholds` (one for each class) may be null.
#include "suppression/candidates.cuh"
#include "common/fast_division.cuh"

constexpr int SCORES_PER_THREAD = 8;

// [B, lines, length] scores, with steps in elements. A line is one box's scores. For all_pairs, it is one
// class's scores if those are adjacent in memory.
struct ScoreScan {
  int64 image_step, line_step, score_step;
  int64 objectness_image_step, objectness_box_step;
  int64 capacity, length_step;
  int lines, length;
  int classes, is_by_class;  // the second says that a line is a class
};

// Compares keys, because a float comparison would flush denormals to zero. NaN has the key 0, and never passes.
INLINE bool passes(rank_key key, wide_score min_score) { return key && key <= descending_key(min_score); }

// Whether a score and its box's objectness are both above their class's own threshold.
INLINE bool passes_own(rank_key key, const score_t* objectness, wide_score weight, wide_score threshold) {
  const rank_key bound = descending_key(threshold);
  return key < bound && (!objectness || descending_key(weight) < bound);
}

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
extern "C" __global__ void __launch_bounds__(THREADS, 4)
all_pairs(const score_t* __restrict__ scores, const score_t* __restrict__ objectness, ScoreScan scan, int first_image,
          wide_score min_score, const wide_score* __restrict__ thresholds, rank_key* __restrict__ lists,
          int* __restrict__ lengths) {
  const int image = first_image + int(blockIdx.y);
  Walk walk(blockIdx.x * THREADS * SCORES_PER_THREAD + threadIdx.x, THREADS, scan.length);
  // Each stage is a loop of its own, so that its loads go out together.
  uint32 lines[SCORES_PER_THREAD], places[SCORES_PER_THREAD];
  if (objectness) objectness += image * scan.objectness_image_step;
  wide_score weights[SCORES_PER_THREAD], values[SCORES_PER_THREAD];
#pragma unroll
  for (int at = 0; at < SCORES_PER_THREAD; ++at, walk.step()) {
    lines[at] = uint32(walk.line), places[at] = walk.place;
    const bool exists = lines[at] < uint32(scan.lines);
    weights[at] = exists ? 1 : not_a_number();
    if (objectness && exists)
      weights[at] = widen(objectness[(scan.is_by_class ? places[at] : lines[at]) * scan.objectness_box_step]);
  }
  scores += image * scan.image_step;
#pragma unroll
  for (int at = 0; at < SCORES_PER_THREAD; ++at) {
    const bool is_wanted = objectness ? passes(descending_key(weights[at]), min_score) : weights[at] == 1;
    values[at] = not_a_number();
    if (is_wanted) values[at] = widen(scores[lines[at] * scan.line_step + places[at] * scan.score_step]);
  }
  Candidate found[SCORES_PER_THREAD];
  int count = 0;
#pragma unroll
  for (int at = 0; at < SCORES_PER_THREAD; ++at) {
    const uint32 box = scan.is_by_class ? places[at] : lines[at], label = scan.is_by_class ? lines[at] : places[at];
    const rank_key key = descending_key(objectness ? values[at] * weights[at] : values[at]);
    const bool is_found =
        passes(key, min_score) && (!thresholds || passes_own(key, objectness, weights[at], thresholds[label]));
    found[at] = {is_found ? key : 0, 2 * (box * scan.classes + label)};
    count += is_found;
  }
  const int slot = reserve(count, lengths + image * scan.length_step);
  Candidate* list = reinterpret_cast<Candidate*>(lists) + image * scan.capacity + slot;
#pragma unroll
  for (int at = 0; at < SCORES_PER_THREAD; ++at)
    if (found[at].key) *list++ = found[at];
}

// A thread owns one box of the image blockIdx.y, and lists its best class.
extern "C" __global__ void __launch_bounds__(THREADS)
best_classes(const score_t* __restrict__ scores, const score_t* __restrict__ objectness, ScoreScan scan,
             int first_image, wide_score min_score, const wide_score* __restrict__ thresholds,
             rank_key* __restrict__ lists, int* __restrict__ lengths) {
  const int image = first_image + int(blockIdx.y);
  const int64 box = int64(blockIdx.x) * THREADS + threadIdx.x;
  bool is_wanted = box < scan.lines;
  wide_score weight = 1;
  if (is_wanted && objectness) {
    weight = widen(objectness[image * scan.objectness_image_step + box * scan.objectness_box_step]);
    is_wanted = passes(descending_key(weight), min_score);
  }
  rank_key best_key = ~rank_key(0);
  int best_label = 0;
  if (is_wanted) {
    const score_t* box_scores = scores + image * scan.image_step + box * scan.line_step;
#pragma unroll 8
    for (int label = 0; label < scan.length; ++label) {
      const wide_score value = widen(box_scores[label * scan.score_step]);
      const rank_key key = descending_key(objectness ? value * weight : value);
      if (key && key < best_key) best_key = key, best_label = label;
    }
  }
  const bool is_found =
      passes(best_key, min_score) && (!thresholds || passes_own(best_key, objectness, weight, thresholds[best_label]));
  const int slot = reserve(is_found, lengths + image * scan.length_step);
  if (is_found) {
    const rank_key code = rank_key(2 * (box * scan.classes + best_label));
    reinterpret_cast<Candidate*>(lists)[image * scan.capacity + slot] = {best_key, code};
  }
}

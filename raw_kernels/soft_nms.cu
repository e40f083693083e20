// Soft NMS. Each pick depends on the last, so one block does it all, at one barrier to a pick.
//
// Options, besides those of shapes.cuh:
//   SCORE  float32 or float64
#include "shapes.cuh"

using score_t = SCORE;

constexpr int THREADS = 512;
constexpr int NOBODY = 2147483647;
constexpr int REFUSED = -1;  // as the count of picks, if a negative score is in play
constexpr int MOST_FIELDS = 16;  // the room that the workspace has for a rotated shape
static_assert(sizeof(Shape) <= (WIDTH == 4 ? 4 : MOST_FIELDS) * sizeof(real));

struct Decay {
  int is_linear;
  score_t sigma, score_threshold;
  real iou_threshold;
};

struct Entrant {
  score_t score;
  int index;
};

INLINE Entrant better_of(Entrant first, Entrant second) {
  const bool is_first = first.score > second.score || (first.score == second.score && first.index < second.index);
  return {is_first ? first.score : second.score, is_first ? first.index : second.index};
}

INLINE Entrant best_among(Entrant own, int neighbours) {
#pragma unroll
  for (int flip = neighbours / 2; flip; flip /= 2)
    own = better_of(own, {swapped_in_32(own.score, flip), swapped_in_32(own.index, flip)});
  return own;
}

// A thread owns every THREADS-th slot of `live_scores` and `live_indices`, and keeps its boxes that
// are still in play at the front of those. `shapes` gets each box once it is read.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
soft_nms(const box_t* __restrict__ boxes, BoxLayout layout, const score_t* __restrict__ scores, int64 score_step,
         const int64* __restrict__ labels, int count, Decay given, real* workspace, score_t* __restrict__ live_scores,
         int* __restrict__ live_indices, int64* __restrict__ picked, score_t* __restrict__ final_scores,
         int* __restrict__ picked_count) {
  constexpr int GROUPS = THREADS / 32;
  __shared__ Entrant leaders[2][GROUPS];  // by turns, so that reading one pick's needs no barrier after it
  Shape* shapes = reinterpret_cast<Shape*>(workspace);
  const uint32 thread = threadIdx.x;
  const Entrant nobody = {-score_t(infinity()), NOBODY};

  const Decay& decay = seldom_read(given);
  __syncthreads();

  Entrant best = nobody;
  uint32 end = thread;
  const auto enter = [&](Entrant entrant) {
    if (!(entrant.score > decay.score_threshold)) return;
    live_scores[end] = entrant.score, live_indices[end] = entrant.index;
    end += THREADS;
    best = better_of(best, entrant);
  };
  for (uint32 index = thread; index < uint32(count); index += THREADS) {
    shapes[index] = read_shape(boxes + index * layout.box_step, layout);
    const score_t score = scores[index * score_step];
    enter({score, int(index)});
    if (score < 0 && score > decay.score_threshold) best = {score_t(infinity()), REFUSED};  // wins the first pick
  }

  for (int picks = 0;; ++picks) {
    best = best_among(best, 32);
    if (thread % 32 == 0) leaders[picks % 2][thread / 32] = best;
    __syncthreads();
    const Entrant pick = best_among(leaders[picks % 2][thread % GROUPS], GROUPS);
    if (pick.index == NOBODY || pick.index == REFUSED) {
      if (thread == 0) *picked_count = pick.index == NOBODY ? picks : REFUSED;
      return;
    }
    if (thread == 0) picked[picks] = pick.index, final_scores[picks] = pick.score;

    const Shape shape = shapes[pick.index];
    const int64 label = labels ? labels[pick.index] : 0;
    const uint32 old_end = end;
    best = nobody, end = thread;
    for (uint32 slot = thread; slot < old_end; slot += THREADS) {
      Entrant entrant = {live_scores[slot], live_indices[slot]};
      if (entrant.index == pick.index) continue;
      if (!labels || labels[entrant.index] == label) {
        const real iou = overlap_if_above(shapes[entrant.index], shape, IOU, decay.iou_threshold);
        const score_t share = score_t(iou);
        if (iou > decay.iou_threshold) entrant.score *= decay.is_linear ? 1 - share : exp(-share * share / decay.sigma);
      }
      enter(entrant);
    }
  }
}

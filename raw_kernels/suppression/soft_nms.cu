// Soft NMS. Each pick depends on the last, so one block does it all, with one barrier for each pick.
//
// Options, in addition to BOX and WIDTH from any_format.cuh:
//   SCORE  float32 or float64
#define GAUSSIAN 0
#include "boxes/any_format.cuh"

using score_t = SCORE;

constexpr int THREADS = 512;
constexpr int NO_BOX = 2147483647;
constexpr int NEGATIVE_SCORE = -1;  // written to *picked_count if a negative score is above the threshold
constexpr int MAX_FIELDS = 16;  // the workspace for each rotated Shape, in reals
static_assert(sizeof(Shape) <= (WIDTH == 4 ? 4 : MAX_FIELDS) * sizeof(real));

struct SoftNmsLayout {
  BoxLayout boxes;
  int64 score_step;  // in elements
  int length;        // the number of boxes
};

struct Decay {
  int is_linear;
  score_t sigma, score_threshold;
  real iou_threshold;
};

struct ScoredBox {
  score_t score;
  int index;
};

INLINE ScoredBox better_of(ScoredBox first, ScoredBox second) {
  const bool is_first = first.score > second.score || (first.score == second.score && first.index < second.index);
  return {is_first ? first.score : second.score, is_first ? first.index : second.index};
}

// A butterfly reduction over each group of `lanes` adjacent lanes. Every lane gets its group's best.
INLINE ScoredBox best_among(ScoredBox best, int lanes) {
#pragma unroll
  for (int lane_mask = lanes / 2; lane_mask; lane_mask /= 2)
    best = better_of(best, {shuffle_xor(best.score, lane_mask), shuffle_xor(best.index, lane_mask)});
  return best;
}

// A thread owns every THREADS-th slot of `live_scores` and `live_indices`, and compacts its boxes that are still
// live to the front of those slots. Each box is decoded once, into `workspace`.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
soft_nms(const box_t* __restrict__ boxes, const score_t* __restrict__ scores, const int64* __restrict__ labels,
         SoftNmsLayout layout, Decay decay_parameter, real* workspace, score_t* __restrict__ live_scores,
         int* __restrict__ live_indices, int64* __restrict__ picked, score_t* __restrict__ final_scores,
         int* __restrict__ picked_count) {
  constexpr int WARPS = THREADS / 32;
  __shared__ ScoredBox warp_best[2][WARPS];  // double-buffered, so that no barrier is needed after reading it
  Shape* shapes = reinterpret_cast<Shape*>(workspace);
  const uint32 thread = threadIdx.x;
  const ScoredBox no_box = {-score_t(infinity()), NO_BOX};

  const Decay& decay = in_shared_on_amd(decay_parameter);
  __syncthreads();

  ScoredBox best = no_box;
  uint32 end = thread;
  const auto keep_if_live = [&](ScoredBox candidate) {
    if (!(candidate.score > decay.score_threshold)) return;
    live_scores[end] = candidate.score, live_indices[end] = candidate.index;
    end += THREADS;
    best = better_of(best, candidate);
  };
  for (uint32 index = thread; index < uint32(layout.length); index += THREADS) {
    shapes[index] = read_shape(boxes + index * layout.boxes.box_step, layout.boxes);
    const score_t score = scores[index * layout.score_step];
    keep_if_live({score, int(index)});
    // Report a negative score by making it win the first pick.
    if (score < 0 && score > decay.score_threshold) best = {score_t(infinity()), NEGATIVE_SCORE};
  }

  for (int picks = 0;; ++picks) {
    best = best_among(best, 32);
    if (thread % 32 == 0) warp_best[picks % 2][thread / 32] = best;
    __syncthreads();
    const ScoredBox pick = best_among(warp_best[picks % 2][thread % WARPS], WARPS);
    if (pick.index == NO_BOX || pick.index == NEGATIVE_SCORE) {
      if (thread == 0) *picked_count = pick.index == NO_BOX ? picks : NEGATIVE_SCORE;
      return;
    }
    if (thread == 0) picked[picks] = pick.index, final_scores[picks] = pick.score;

    const Shape shape = shapes[pick.index];
    const int64 label = labels ? labels[pick.index] : 0;
    const uint32 old_end = end;
    best = no_box, end = thread;
    for (uint32 slot = thread; slot < old_end; slot += THREADS) {
      ScoredBox candidate = {live_scores[slot], live_indices[slot]};
      if (candidate.index == pick.index) continue;
      if (!labels || labels[candidate.index] == label) {
        const real iou = overlap_if_above(shapes[candidate.index], shape, IOU, decay.iou_threshold);
        const score_t score_iou = score_t(iou);
        if (iou > decay.iou_threshold)
          candidate.score *= decay.is_linear ? 1 - score_iou : exp(-score_iou * score_iou / decay.sigma);
      }
      keep_if_live(candidate);
    }
  }
}

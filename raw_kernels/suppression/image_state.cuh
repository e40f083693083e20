// One image of a multi-class NMS: its parameters, its progress, and comparing a candidate with its suppressors.
// The options are those of the two headers below.
#include "suppression/candidates.cuh"
#include "boxes/any_format.cuh"
#include "common/fast_division.cuh"

constexpr int PROGRESS_WORDS = 12;

// Steps in elements.
struct MulticlassLayout {
  BoxLayout boxes;
  int64 box_class_step;  // 0 where the classes share a box
  int64 score_image_step, score_box_step, score_class_step;
  int64 objectness_image_step, objectness_box_step;
  int64 capacity;                     // of each image's list of candidates
  int64 state_step, suppressors_word;  // see Progress
};

struct KeepRule {
  int classes;
  uint32 by_classes[2];  // for `fast_divide`
  int metric;
  int limit, max_kept;  // the padded length of the results, and the most detections that an image can keep
  int top_k, per_class, by_label;
  int is_fast;  // whether a candidate that was dropped still suppresses
};

struct MulticlassParams {
  MulticlassLayout layout;
  KeepRule rule;
  real threshold;
  int goal;  // of this launch
};

// The start of an image's state, which is zeroed before the first launch. If a class's limit can be reached, the
// count of each class follows. From `suppressors_word` on are the pairs of the candidates that suppress others.
struct alignas(16) Progress {
  int length, taken;         // the candidates in the list, and how many of those have been in a chunk
  int visited, kept;         // all the candidates that were taken, before a purge too; and the detections
  uint64 low_key, low_code;  // the candidates below this one have been taken
  int suppressors, swept;    // how many there are, and how many of those a sweep has already applied
};
static_assert(sizeof(Progress) == 4 * PROGRESS_WORDS);

INLINE Candidate first_waiting(const Progress& progress) {
  return {rank_key(progress.low_key), rank_key(progress.low_code)};
}

// Whether a candidate has been neither taken nor marked.
INLINE bool is_waiting(Candidate candidate, const Progress& progress) {
  return !(candidate < first_waiting(progress)) && !candidate.is_marked();
}

// The tile is halved for rotated float64 boxes, which would take the block past 48 KB of shared memory.
constexpr int TILE_BOXES = sizeof(Shape) > 64 ? THREADS / 2 : THREADS;

// One image's pointers, and a copy of the parameters.
struct ImageState {
  const box_t* boxes;
  Candidate* list;
  Progress* progress;
  int* class_counts;  // null if no class can reach its limit
  uint32* suppressors;
  BoxLayout layout;
  int64 box_class_step;
  KeepRule rule;
  real threshold;
  int goal;

  ImageState() = default;
  INLINE ImageState(int64 number, const box_t* boxes, rank_key* lists, int* states, const MulticlassParams& params)
      : boxes(boxes + number * params.layout.boxes.image_step),
        list(reinterpret_cast<Candidate*>(lists) + number * params.layout.capacity), layout(params.layout.boxes),
        box_class_step(params.layout.box_class_step), rule(params.rule), threshold(params.threshold),
        goal(params.goal) {
    int* state = states + number * params.layout.state_step;
    progress = reinterpret_cast<Progress*>(state);
    class_counts = params.layout.suppressors_word > PROGRESS_WORDS ? state + PROGRESS_WORDS : nullptr;
    suppressors = reinterpret_cast<uint32*>(state + params.layout.suppressors_word);
  }

  INLINE int index_of(uint32 pair) const { return fast_divide<int>(pair, rule.classes, rule.by_classes); }
  INLINE int label_of(uint32 pair) const { return int(pair) - index_of(pair) * rule.classes; }
  INLINE const box_t* box_of(uint32 pair) const {
    return boxes + index_of(pair) * layout.box_step + label_of(pair) * box_class_step;
  }
};

// The boxes in shared memory that each thread compares its candidate with.
struct BoxTile {
  Shape shapes[TILE_BOXES];
  int labels[TILE_BOXES];
};

// A thread's candidate.
struct CandidateBox {
  Shape shape;
  int label, metric, by_label;
  real threshold;

  INLINE CandidateBox(const ImageState& image, uint32 pair)
      : shape(read_shape(image.box_of(pair), image.layout)), label(image.label_of(pair)), metric(image.rule.metric),
        by_label(image.rule.by_label), threshold(image.threshold) {}

  INLINE bool is_suppressed_by(const BoxTile& tile, int other) const {
    return (!by_label || tile.labels[other] == label) && overlaps_above(tile.shapes[other], shape, metric, threshold);
  }

  // Whether it is open, and none of the suppressors [first, end) overlaps it. All the block's threads must call this.
  INLINE bool survives(const ImageState& image, uint32 first, uint32 end, bool is_open, BoxTile& tile) const {
#pragma unroll 1
    for (; first < end; first += TILE_BOXES) {
      const int count = at_most<int>(end - first, TILE_BOXES);
      if (int(threadIdx.x) < count) {
        const CandidateBox other(image, image.suppressors[first + threadIdx.x]);
        tile.shapes[threadIdx.x] = other.shape, tile.labels[threadIdx.x] = other.label;
      }
      __syncthreads();
#pragma unroll 1
      for (int other = 0; is_open && other < count; ++other) is_open = !is_suppressed_by(tile, other);
      if (!__syncthreads_or(is_open)) break;
    }
    return is_open;
  }

  // How many more boxes its class may keep.
  INLINE int class_room(const ImageState& image) const {
    return image.rule.per_class - (image.class_counts ? image.class_counts[label] : 0);
  }
};

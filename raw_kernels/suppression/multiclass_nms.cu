// Multi-class NMS, from the lists of find_candidates.cu. The options are those of the two headers below.
//
// A block sorts its image's next chunk of candidates, and decides which to keep in rounds of THREADS candidates.
// It repeats this until the image has all its detections or runs out of candidates.
#include "suppression/candidates.cuh"
#include "boxes/any_format.cuh"

constexpr int WORDS = THREADS / 32;
constexpr int FIRST_PURGE = 4;  // the chunk before which the list is first purged

// Steps in elements.
struct MulticlassLayout {
  BoxLayout boxes;
  int64 box_class_step;  // 0 where the classes share a box
  int64 score_image_step, score_box_step, score_class_step;
  int64 capacity;  // of each image's list of candidates
};

struct KeepRule {
  int classes, metric;
  int limit, max_kept;  // the padded length of the results, and the most detections that an image can keep
  int top_k, per_class, by_label;
};

struct MulticlassParams {
  MulticlassLayout layout;
  KeepRule rule;
};

// The tile is halved for rotated float64 boxes, which would take the block past 48 KB of shared memory.
constexpr int TILE_BOXES = sizeof(Shape) > 64 ? THREADS / 2 : THREADS;

// Decides which of a round's candidates are kept, by iterating warp votes to a fixed point as nms.cu does. Returns
// this thread's position among the kept ones, or -1. Bit r of `suppressors` says that thread r's candidate suppresses
// this thread's. Bit r of `same_class` says that thread r's candidate ranks higher and has the same class. `room` is
// how many more boxes that class may keep.
INLINE int settle(const uint32 (&suppressors)[WORDS], const uint32 (&same_class)[WORDS], int room, int& kept_count) {
  __shared__ uint32 kept_bits[WORDS];
  const int thread = threadIdx.x;
  bool is_kept = room > 0, has_changed;
  do {
    const uint32 votes = ballot_32(is_kept);
    if (thread % 32 == 0) kept_bits[thread / 32] = votes;
    __syncthreads();
    uint32 suppressed_by = 0;
    int ahead = 0;
#pragma unroll
    for (int word = 0; word < WORDS; ++word) {
      suppressed_by |= suppressors[word] & kept_bits[word];
      ahead += __popc(same_class[word] & kept_bits[word]);
    }
    has_changed = is_kept != (!suppressed_by && ahead < room);
    is_kept ^= has_changed;
  } while (__syncthreads_or(has_changed));

  int position = __popc(kept_bits[thread / 32] & ((1u << thread % 32) - 1));
  kept_count = 0;
#pragma unroll 1
  for (int word = 0; word < WORDS; ++word) {
    if (word == thread / 32) position += kept_count;
    kept_count += __popc(kept_bits[word]);
  }
  return is_kept ? position : -1;
}

// One image's pointers, and a copy of the parameters.
struct ImageState {
  const box_t* boxes;
  const score_t* scores;
  Candidate* list;
  box_t* out_boxes;
  score_t* out_scores;
  int64 *labels, *indices, *count;
  MulticlassLayout layout;
  KeepRule rule;

  INLINE const box_t* box_of(int index, int label) const {
    return boxes + index * layout.boxes.box_step + label * layout.box_class_step;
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

  INLINE CandidateBox(const ImageState& image, uint32 pair, real threshold)
      : shape(read_shape(image.box_of(pair / image.rule.classes, pair % image.rule.classes), image.layout.boxes)),
        label(pair % image.rule.classes), metric(image.rule.metric),
        by_label(image.rule.by_label), threshold(threshold) {}

  INLINE bool is_suppressed_by(const BoxTile& tile, int other) const {
    return (!by_label || tile.labels[other] == label) && overlaps_above(tile.shapes[other], shape, metric, threshold);
  }

  // How many more boxes this candidate's class may keep, or 0 if a kept box suppresses the candidate.
  // All the block's threads must call this.
  INLINE int class_room(const ImageState& image, int kept, bool exists, BoxTile& tile) const {
    int room = exists ? image.rule.per_class : 0;
#pragma unroll 1
    for (uint32 first = 0; first < uint32(kept); first += TILE_BOXES) {
      const int count = at_most<int>(kept - first, TILE_BOXES);
      if (int(threadIdx.x) < count) {
        const int other = int(image.indices[first + threadIdx.x]), other_label = int(image.labels[first + threadIdx.x]);
        tile.shapes[threadIdx.x] = read_shape(image.box_of(other, other_label), image.layout.boxes);
        tile.labels[threadIdx.x] = other_label;
      }
      __syncthreads();
#pragma unroll 1
      for (int other = 0; room > 0 && other < count; ++other)
        room = is_suppressed_by(tile, other) ? 0 : room - (tile.labels[other] == label);
      __syncthreads();
    }
    return room;
  }
};

// Compacts the list to the candidates >= `low` that could still be kept, and returns their count. Taking a chunk
// reads the whole list, so without this an image that never reaches its limit would take quadratic time.
INLINE int purge(const ImageState& image, int length, Candidate low, int kept, real threshold, BoxTile& tile) {
  __shared__ int survivors;
  if (threadIdx.x == 0) survivors = 0;
#pragma unroll 1
  for (uint32 first = 0; first < uint32(length); first += THREADS) {
    const uint32 position = first + threadIdx.x;
    const Candidate candidate = image.list[at_most<uint32>(position, length - 1)];
    __syncthreads();  // every thread has read before any writes, and no write goes past the positions just read
    const bool exists = position < uint32(length) && !(candidate < low);
    if (CandidateBox(image, uint32(candidate.pair), threshold).class_room(image, kept, exists, tile) > 0)
      image.list[atomicAdd(&survivors, 1)] = candidate;
  }
  __syncthreads();
  return survivors;
}

// Decides `members` candidates, one for each thread, and returns the image's new count of kept boxes.
INLINE int run_round(const ImageState& image, const Candidate* candidates, int members, int kept, real threshold,
                     BoxTile& tile) {
  const KeepRule& rule = image.rule;
  const int thread = threadIdx.x;
  const CandidateBox candidate(image, uint32(candidates[at_most(thread, members - 1)].pair), threshold);
  const int room = candidate.class_room(image, kept, thread < members, tile);

  // Compare the round's candidates with each other. One that is already ruled out gets the label -1, and is skipped.
  uint32 suppressors[WORDS] = {}, same_class[WORDS] = {};
#pragma unroll 1
  for (int first = 0; first < members; first += TILE_BOXES) {
    if (thread >= first && thread < first + TILE_BOXES) {
      tile.shapes[thread - first] = candidate.shape;
      tile.labels[thread - first] = room > 0 ? candidate.label : -1;
    }
    __syncthreads();
    const int end = room > 0 ? at_most(thread, first + TILE_BOXES) : 0;
#pragma unroll 1
    for (int word = first / 32; 32 * word < end; ++word) {
      uint32 suppresses = 0, is_same_class = 0;
#pragma unroll 1
      for (int bit = 0, other = 32 * word - first; bit < at_most(end - 32 * word, 32); ++bit, ++other) {
        if (tile.labels[other] < 0) continue;
        suppresses |= uint32(candidate.is_suppressed_by(tile, other)) << bit;
        is_same_class |= uint32(tile.labels[other] == candidate.label) << bit;
      }
#pragma unroll
      for (int at = 0; at < WORDS; ++at) {  // constant indices keep the arrays in registers
        suppressors[at] = at == word ? suppresses : suppressors[at];
        same_class[at] = at == word ? is_same_class : same_class[at];
      }
    }
    __syncthreads();
  }

  int newly_kept;
  const int position = settle(suppressors, same_class, room, newly_kept);
  if (position >= 0 && position < rule.limit - kept) {
    image.indices[kept + position] = uint32(candidates[thread].pair) / rule.classes;
    image.labels[kept + position] = candidate.label;
  }
  __syncthreads();
  return kept + at_most(newly_kept, rule.limit - kept);
}

INLINE void write_results(const ImageState& image, int kept) {
  const MulticlassLayout& layout = image.layout;
  for (int64 slot = threadIdx.x; slot < image.rule.limit; slot += THREADS) {
    const bool is_kept = slot < kept;
    const int index = is_kept ? int(image.indices[slot]) : 0, label = is_kept ? int(image.labels[slot]) : 0;
    const box_t* box = image.box_of(index, label);
#pragma unroll
    for (int column = 0; column < WIDTH; ++column)
      image.out_boxes[slot * WIDTH + column] = chosen(is_kept, box[column * layout.boxes.column_step], {});
    image.out_scores[slot] =
        chosen(is_kept, image.scores[index * layout.score_box_step + label * layout.score_class_step], {});
    if (!is_kept) image.labels[slot] = image.indices[slot] = -1;
  }
  if (threadIdx.x == 0) *image.count = kept;
}

// A block owns an image, and a thread one candidate of each round.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
multiclass_nms(const box_t* boxes, const score_t* scores, rank_key* lists, const int* lengths, MulticlassParams params,
               real threshold, box_t* out_boxes, score_t* out_scores, int64* labels, int64* indices, int64* counts) {
  const MulticlassLayout& layout = params.layout;
  const KeepRule& rule = params.rule;
  __shared__ Selector selector;
  __shared__ BoxTile tile;
  __shared__ ImageState image;  // as kernel parameters, these fields would fill AMD's few scalar registers
  if (threadIdx.x == 0) {
    const int64 number = blockIdx.x, slot = number * rule.limit;
    image = {boxes + number * layout.boxes.image_step, scores + number * layout.score_image_step,
             reinterpret_cast<Candidate*>(lists) + number * layout.capacity,
             out_boxes + slot * WIDTH, out_scores + slot, labels + slot, indices + slot, counts + number, layout, rule};
  }
  __syncthreads();

  int length = lengths[blockIdx.x], remaining = length, allowed = rule.top_k, kept = 0;
  const bool may_purge = allowed >= length;  // top_k counts suppressed candidates, and purging would lose that count
  Candidate low = {0, 0};
  for (int chunks = 1; remaining > 0 && allowed > 0 && kept < rule.max_kept; ++chunks) {
    // Purge only when `chunks` is a power of two, so that purging never costs much more than the chunks did.
    if (may_purge && chunks >= FIRST_PURGE && !(chunks & (chunks - 1)))
      remaining = length = purge(image, length, low, kept, threshold, tile);
    const int count = at_most(take_chunk(image.list, length, remaining, low, selector), allowed);
    remaining -= count, allowed -= count;
    for (int start = 0; start < count && kept < rule.max_kept; start += THREADS)
      kept = run_round(image, selector.chunk + start, at_most(count - start, THREADS), kept, threshold, tile);
  }
  write_results(image, kept);
}

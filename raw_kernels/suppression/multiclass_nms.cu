// Multi-class NMS, from the lists of find_candidates.cu. The options are those of image_state.cuh.
//
// A block sorts its image's next chunk of candidates, and decides which to keep in rounds of THREADS candidates.
// It repeats this until the image has all its detections or runs out of candidates.
//
// One block is too slow to compare each candidate with many thousands of kept boxes. So for that many detections a
// launch stops after about KEPT_PER_LAUNCH, and sweep_candidates.cu marks the candidates that those suppress. The
// next launch then starts with no boxes to compare with.
#include "suppression/image_state.cuh"

constexpr int WORDS = THREADS / 32;
constexpr int FIRST_PURGE = 4;  // the chunk before which the list is first purged
constexpr int KEPT_PER_LAUNCH = 2048;

// Decides which of a round's candidates are kept, by iterating warp votes to a fixed point as nms.cu does. Returns
// this thread's position among the kept ones, or -1. Bit r of `suppressors` says that thread r's candidate suppresses
// this thread's. Bit r of `same_class` says that thread r's candidate ranks higher and has the same class. `room` is
// how many more boxes that class may keep.
INLINE int settle(const uint32 (&suppressors)[WORDS], const uint32 (&same_class)[WORDS], int room, bool is_fast,
                  int& kept_count) {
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
      suppressed_by |= suppressors[word] & (is_fast ? ~0u : kept_bits[word]);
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

// Compacts the list to the waiting candidates that could still be kept, and returns their count. Taking a chunk
// reads the whole list, so without this an image that never reaches its limit would take quadratic time.
INLINE int purge(const ImageState& image, const Progress& progress, BoxTile& tile) {
  __shared__ int survivors;
  const int length = progress.length;
  if (threadIdx.x == 0) survivors = 0;
#pragma unroll 1
  for (uint32 first = 0; first < uint32(length); first += THREADS) {
    const uint32 position = first + threadIdx.x;
    const Candidate candidate = image.list[at_most<uint32>(position, length - 1)];
    __syncthreads();  // every thread has read before any writes, and no write goes past the positions just read
    const CandidateBox box(image, candidate.pair());
    const bool is_open = position < uint32(length) && is_waiting(candidate, progress) && box.class_room(image) > 0;
    if (box.survives(image, progress.swept, progress.suppressors, is_open, tile))
      image.list[atomicAdd(&survivors, 1)] = candidate;
  }
  __syncthreads();
  return survivors;
}

// Sets bit r for each thread r before this one that has the same label. All the block's threads must call this.
INLINE void find_same_class(int label, uint32 (&same_class)[WORDS]) {
  __shared__ int labels[THREADS];
  labels[threadIdx.x] = label;
  __syncthreads();
#pragma unroll
  for (int word = 0; word < WORDS; ++word)
#pragma unroll 1
    for (uint32 other = 32 * word; other < 32 * word + 32; ++other)
      same_class[word] |= uint32((other < threadIdx.x) & (labels[other] == label)) << other % 32;
}

// Decides `members` candidates, one for each thread. The pairs of those that are kept are appended to `kept_pairs`.
INLINE void run_round(const ImageState& image, const Candidate* candidates, int members, BoxTile& tile,
                      int64* kept_pairs, Progress& progress) {
  const KeepRule& rule = image.rule;
  const int thread = threadIdx.x;
  const Candidate own = candidates[at_most(thread, members - 1)];
  const CandidateBox candidate(image, own.pair());
  int room = thread < members && !own.is_marked() ? candidate.class_room(image) : 0;
  if (!candidate.survives(image, progress.swept, progress.suppressors, room > 0, tile)) room = 0;

  // Compare the round's candidates with each other. One that can affect no other gets the label -1, and is skipped.
  const bool suppresses_any = image.threshold < 1;  // no overlap is above 1
  uint32 suppressors[WORDS] = {};
#pragma unroll 1
  for (int first = 0; suppresses_any && first < members; first += TILE_BOXES) {
    if (thread >= first && thread < first + TILE_BOXES) {
      tile.shapes[thread - first] = candidate.shape;
      tile.labels[thread - first] = room > 0 || rule.is_fast ? candidate.label : -1;
    }
    __syncthreads();
    const int end = room > 0 ? at_most(thread, first + TILE_BOXES) : 0;
#pragma unroll 1
    for (int word = first / 32; 32 * word < end; ++word) {
      uint32 suppresses = 0;
#pragma unroll 1
      for (int bit = 0, other = 32 * word - first; bit < at_most(end - 32 * word, 32); ++bit, ++other)
        suppresses |= uint32(tile.labels[other] >= 0 && candidate.is_suppressed_by(tile, other)) << bit;
#pragma unroll
      for (int at = 0; at < WORDS; ++at)  // constant indices keep the array in registers
        suppressors[at] = at == word ? suppresses : suppressors[at];
    }
    __syncthreads();
  }

  uint32 same_class[WORDS] = {};
  if (image.class_counts) find_same_class(candidate.label, same_class);
  int newly_kept;
  const int position = settle(suppressors, same_class, room, rule.is_fast, newly_kept);
  newly_kept = at_most(newly_kept, rule.max_kept - progress.kept);
  const bool is_kept = position >= 0 && position < newly_kept;
  if (is_kept) kept_pairs[progress.kept + position] = candidates[thread].pair();
  if (is_kept && image.class_counts) atomicAdd(&image.class_counts[candidate.label], 1);
  if (suppresses_any && (rule.is_fast ? thread < members : is_kept))
    image.suppressors[progress.suppressors + (rule.is_fast ? thread : position)] = candidates[thread].pair();
  __syncthreads();
  if (thread == 0) {
    progress.kept += newly_kept;
    if (suppresses_any) progress.suppressors += rule.is_fast ? members : newly_kept;
  }
  __syncthreads();
}

// Sorts the image's next chunk of candidates into selector.chunk, and returns how many of them may be visited.
INLINE int next_chunk(const ImageState& image, bool wants_purge, Selector& selector, BoxTile& tile,
                      Progress& progress) {
  int length = progress.length, taken = progress.taken;
  // top_k counts the suppressed candidates, and the fast rule compares with them, so neither can lose them.
  if (wants_purge && image.rule.top_k - progress.visited >= length - taken && !image.rule.is_fast)
    length = purge(image, progress, tile), taken = 0;
  Candidate low = first_waiting(progress);
  const int allowed = image.rule.top_k - progress.visited;
  const int count = at_most(take_chunk(image.list, length, length - taken, low, selector), allowed);
  if (threadIdx.x == 0) {  // take_chunk has barriers, so every thread has read these
    progress.length = length, progress.taken = taken + count, progress.visited += count;
    progress.low_key = low.key, progress.low_code = low.code;
  }
  __syncthreads();
  return count;
}

// One image's scores, and its part of the results.
struct ImageResults {
  const score_t *scores, *objectness;
  int64 score_box_step, score_class_step, objectness_step;
  box_t* out_boxes;
  void* out_scores;  // with an objectness they are wide_score, and otherwise score_t
  int64 *labels, *indices, *count;
};

// Turns the kept pairs, which are in `indices`, into the results.
INLINE void write_results(const ImageState& image, const ImageResults& results, int kept) {
  for (int64 slot = threadIdx.x; slot < image.rule.limit; slot += THREADS) {
    const bool is_kept = slot < kept;
    const uint32 pair = is_kept ? uint32(results.indices[slot]) : 0;
    const int index = image.index_of(pair), label = image.label_of(pair);
    const box_t* box = image.box_of(pair);
#pragma unroll
    for (int column = 0; column < WIDTH; ++column)
      results.out_boxes[slot * WIDTH + column] = chosen(is_kept, box[column * image.layout.column_step], {});
    const score_t score = results.scores[index * results.score_box_step + label * results.score_class_step];
    if (results.objectness) {
      const wide_score product = widen(score) * widen(results.objectness[index * results.objectness_step]);
      static_cast<wide_score*>(results.out_scores)[slot] = is_kept ? product : 0;
    } else {
      static_cast<score_t*>(results.out_scores)[slot] = chosen(is_kept, score, {});
    }
    results.labels[slot] = is_kept ? label : -1, results.indices[slot] = is_kept ? index : -1;
  }
  if (threadIdx.x == 0) *results.count = kept;
}

// A block owns an image, and a thread one candidate of each round. The block stops after the chunk in which the image
// reaches params.goal detections. The last launch, whose goal is max_kept, writes the results.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
multiclass_nms(const box_t* boxes, const score_t* scores, const score_t* objectness, rank_key* lists, int* states,
               MulticlassParams params, box_t* out_boxes, void* out_scores, int64* labels, int64* indices,
               int64* out_counts) {
  __shared__ Selector selector;
  __shared__ BoxTile tile;
  // Anywhere else, these would take registers that the overlap of two rotated boxes needs.
  __shared__ ImageState image;
  __shared__ ImageResults results;
  __shared__ Progress progress;
  if (threadIdx.x == 0) {
    const MulticlassLayout& layout = params.layout;
    const int64 number = blockIdx.x, slot = number * params.rule.limit;
    image = ImageState(number, boxes, lists, states, params);
    results = {scores + number * layout.score_image_step,
               objectness ? objectness + number * layout.objectness_image_step : nullptr,
               layout.score_box_step, layout.score_class_step, layout.objectness_box_step, out_boxes + slot * WIDTH,
               static_cast<char*>(out_scores) + slot * (objectness ? sizeof(wide_score) : sizeof(score_t)),
               labels + slot, indices + slot, out_counts + number};
    progress = *image.progress, progress.swept = progress.suppressors;
  }
  __syncthreads();

  const KeepRule& rule = image.rule;
  for (int chunks = 1; progress.taken < progress.length && progress.visited < rule.top_k && progress.kept < image.goal;
       ++chunks) {
    // Purge only when `chunks` is a power of two, so that purging never costs much more than the chunks did.
    const int count = next_chunk(image, chunks >= FIRST_PURGE && !(chunks & (chunks - 1)), selector, tile, progress);
    for (int first = 0; first < count && progress.kept < rule.max_kept; first += THREADS)
      run_round(image, selector.chunk + first, at_most(count - first, THREADS), tile, results.indices, progress);
  }
  if (image.goal == rule.max_kept) write_results(image, results, progress.kept);
  else if (threadIdx.x == 0) *image.progress = progress;
}

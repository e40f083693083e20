// NMS over ranked boxes, a chunk of candidates at a time.
//
// For each chunk the whole GPU finds the overlaps, and then one block decides which candidates are kept.
// Boxes of earlier chunks are compared only if they were kept, so the workspace is one chunk's bit matrix
// however many boxes there are. The kept indices collect at the front of `order`. Under the fast rule
// every earlier box is compared, so they collect in an array of their own.
//
// Options, in addition to those of any_format.cuh:
//   LABELLED  whether a box suppresses only those with its own label
#include "boxes/any_format.cuh"

constexpr int CANDIDATES = 256;  // in a block of find_overlaps, one for each thread
constexpr int TILE_BOXES = 128;  // boxes that such a block holds in shared memory at a time
constexpr int ROUND = 512;       // candidates that `settle` decides together; each keeps 16 words in registers
constexpr int CHUNK = 4096;

struct Chunk {
  int first, length;  // positions in `order`
  int pitch;          // words in a row of `overlaps`
  int limit;          // the most boxes to keep, over all the chunks
  int is_fast;        // whether a box that was dropped still suppresses
};

// A thread owns one candidate (blockIdx.x), and a block compares its candidates with one tile of boxes at a time
// (blockIdx.y). The first tiles cover the chunk itself: bit r of overlaps[w][c] says that candidate 32 w + r ranks
// above candidate c and overlaps it. The other blocks divide up the earlier suppressors, and set `suppressed`.
extern "C" __global__ void __launch_bounds__(CANDIDATES, 1)
find_overlaps(const box_t* __restrict__ boxes, BoxLayout layout, const int64* __restrict__ labels,
              const int64* __restrict__ order, Chunk chunk, int metric, real threshold,
              const int* __restrict__ kept_count, uint32* __restrict__ overlaps, uint32* __restrict__ suppressed) {
  __shared__ Shape tile_shapes[TILE_BOXES];
  __shared__ int64 tile_labels[LABELLED ? TILE_BOXES : 1];

  const int thread = threadIdx.x, tile = blockIdx.y;
  const int candidate = int(blockIdx.x) * CANDIDATES + thread;
  const int chunk_tiles = (chunk.length + TILE_BOXES - 1) / TILE_BOXES;
  const int kept = chunk.first ? *kept_count : 0;
  const bool ranks_below = tile < chunk_tiles && tile * TILE_BOXES >= candidate - thread + CANDIDATES;
  if (kept >= chunk.limit || ranks_below) return;

  const auto read_ranked = [&](int64 position, int64 end, Shape& shape, int64& label) {
    const int64 index = position < end ? order[position] : -1;
    shape = index < 0 ? Shape{} : read_shape(boxes + index * layout.box_step, layout);
    if (LABELLED) label = index < 0 ? 0 : labels[index];
  };
  const auto read_tile = [&](int64 first, int64 end) {
    if (thread < TILE_BOXES) read_ranked(first + thread, end, tile_shapes[thread], tile_labels[LABELLED ? thread : 0]);
  };
  const int64 chunk_end = int64(chunk.first) + chunk.length;
  Shape shape;
  int64 label = 0;
  read_ranked(int64(chunk.first) + candidate, chunk_end, shape, label);
  const auto is_suppressed_by = [&](int other) {
    return (!LABELLED || tile_labels[other] == label) && overlaps_above(tile_shapes[other], shape, metric, threshold);
  };

  if (tile < chunk_tiles) {
    read_tile(int64(chunk.first) + tile * TILE_BOXES, chunk_end);
    __syncthreads();
#pragma unroll 1
    for (int start = 0; start < TILE_BOXES; start += 32) {
      const int above = candidate - (tile * TILE_BOXES + start);  // this word's boxes that outrank the candidate
      if (above < 0 || candidate >= chunk.length) break;
      uint32 bits = 0;
#pragma unroll PAIRS_AT_ONCE
      for (int bit = 0; bit < 32; ++bit) bits |= uint32(is_suppressed_by(start + bit)) << bit;
      if (above < 32) bits &= (1u << above) - 1;
      overlaps[(tile * TILE_BOXES + start) / 32 * chunk.pitch + candidate] = bits;
    }
    return;
  }

  bool is_suppressed = false;
  const int step = (int(gridDim.y) - chunk_tiles) * TILE_BOXES;
  const int earlier = chunk.is_fast ? chunk.first : kept;
  for (int64 start = (tile - chunk_tiles) * TILE_BOXES; start < earlier; start += step) {
    read_tile(start, earlier);
    __syncthreads();
    if (!is_suppressed) {
#pragma unroll PAIRS_AT_ONCE
      for (int other = 0; other < TILE_BOXES; ++other) is_suppressed |= is_suppressed_by(other);
    }
    __syncthreads();
  }
  if (is_suppressed) atomicOr(&suppressed[candidate], 1u);
}

// One block, in which a thread owns one candidate of each round. A candidate is kept if no kept candidate above it
// overlaps it. That rule is iterated to a fixed point with warp votes, which takes as many steps as the longest
// chain of overlaps: a handful on real scenes, and at most the number of candidates in a round.
extern "C" __global__ void __launch_bounds__(ROUND)
settle(const int64* order, Chunk chunk, const uint32* __restrict__ overlaps, uint32* __restrict__ suppressed,
       int64* kept_indices, int* kept_count) {
  constexpr int WORDS = ROUND / 32;
  __shared__ uint32 kept_bits[CHUNK / 32];

  const int thread = threadIdx.x, thread_word = thread / 32;
  const uint32 dropped_too = chunk.is_fast ? ~0u : 0;
  int kept = chunk.first ? *kept_count : 0;
  __syncthreads();  // before any thread can write *kept_count

  for (int start = 0; start < chunk.length && kept < chunk.limit; start += ROUND) {
    const int candidate = start + thread, first_word = start / 32;
    bool is_open = candidate < chunk.length;
    int64 index = 0;
    uint32 suppressors[WORDS] = {};
    if (is_open) {
      index = order[int64(chunk.first) + candidate];
      uint32 suppressed_by = chunk.first ? suppressed[candidate] : 0;
      suppressed[candidate] = 0;  // for the next chunk
      const uint32* column = overlaps + candidate;
#pragma unroll 16
      for (int word = 0; word < first_word; ++word, column += chunk.pitch)
        suppressed_by |= *column & (kept_bits[word] | dropped_too);
#pragma unroll
      for (int word = 0; word < WORDS; ++word, column += chunk.pitch)
        if (word <= thread_word) suppressors[word] = *column;
      is_open = !suppressed_by;
    }

    bool is_kept = is_open, has_changed;
    do {
      const uint32 votes = ballot_32(is_kept);
      if (thread % 32 == 0) kept_bits[first_word + thread_word] = votes;
      __syncthreads();
      uint32 suppressed_by = 0;
#pragma unroll
      for (int word = 0; word < WORDS; ++word)
        suppressed_by |= suppressors[word] & (kept_bits[first_word + word] | dropped_too);
      has_changed = is_kept != (is_open && !suppressed_by);
      is_kept = is_open && !suppressed_by;
    } while (__syncthreads_or(has_changed));

    int position = kept + __popc(kept_bits[first_word + thread_word] & ((1u << thread % 32) - 1));
#pragma unroll 4
    for (int word = 0; word < WORDS; ++word) {
      const int count = __popc(kept_bits[first_word + word]);
      if (word < thread_word) position += count;
      kept += count;
    }
    if (is_kept) kept_indices[position] = index;
  }
  if (thread == 0) *kept_count = at_most(kept, chunk.limit);
}

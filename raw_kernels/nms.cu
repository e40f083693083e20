// NMS over ranked boxes, a chunk of candidates at a time.
//
// For each chunk the whole GPU finds the overlaps, and then one block settles which candidates
// stay. Boxes of earlier chunks are compared only if they were kept, so the workspace is one
// chunk's bit matrix whatever their number. The kept indices collect at the front of `order`.
//
// Options, besides those of shapes.cuh:
//   LABELLED  whether a box suppresses only those with its own label
#include "shapes.cuh"

constexpr int CANDIDATES = 256;  // for each block of find_overlaps
constexpr int RIVALS = 128;      // that such a block holds at a time
constexpr int ROUND = 512;       // candidates settled together; each keeps 16 words in registers
constexpr int CHUNK = 4096;

struct Chunk {
  int first, length;  // positions in `order`
  int pitch;          // words in a row of `overlaps`
  int limit;          // on the kept boxes of all the chunks
};

// A thread owns one candidate (blockIdx.x), and a block one tile of rivals at a time (blockIdx.y).
// The first tiles are the chunk's own: bit r of overlaps[w][c] says that rival 32 w + r ranks above
// candidate c and overlaps it. The other blocks share out the kept boxes, and mark `struck`.
extern "C" __global__ void __launch_bounds__(CANDIDATES)
find_overlaps(const box_t* __restrict__ boxes, BoxLayout layout, const int64* __restrict__ labels,
              const int64* __restrict__ order, Chunk chunk, int metric, real threshold,
              const int* __restrict__ kept_count, uint32* __restrict__ overlaps, uint32* __restrict__ struck) {
  __shared__ Shape rivals[RIVALS];
  __shared__ int64 rival_labels[LABELLED ? RIVALS : 1];

  const int thread = threadIdx.x, tile = blockIdx.y;
  const int candidate = int(blockIdx.x) * CANDIDATES + thread;
  const int own_tiles = (chunk.length + RIVALS - 1) / RIVALS;
  const int kept = chunk.first ? *kept_count : 0;
  const bool ranks_below = tile < own_tiles && tile * RIVALS >= candidate - thread + CANDIDATES;
  if (kept >= chunk.limit || ranks_below) return;

  const auto read_ranked = [&](int64 position, int64 end, Shape& shape, int64& label) {
    const int64 index = position < end ? order[position] : -1;
    shape = index < 0 ? Shape{} : read_shape(boxes + index * layout.box_step, layout);
    if (LABELLED) label = index < 0 ? 0 : labels[index];
  };
  const auto read_rival = [&](int64 first, int64 end) {
    if (thread < RIVALS) read_ranked(first + thread, end, rivals[thread], rival_labels[LABELLED ? thread : 0]);
  };
  const int64 chunk_end = int64(chunk.first) + chunk.length;
  Shape shape;
  int64 label = 0;
  read_ranked(int64(chunk.first) + candidate, chunk_end, shape, label);
  const auto is_beaten_by = [&](int rival) {
    return (!LABELLED || rival_labels[rival] == label) && overlaps_above(rivals[rival], shape, metric, threshold);
  };

  if (tile < own_tiles) {
    read_rival(int64(chunk.first) + tile * RIVALS, chunk_end);
    __syncthreads();
#pragma unroll 1
    for (int start = 0; start < RIVALS; start += 32) {
      const int above = candidate - (tile * RIVALS + start);  // of this word's rivals, if under 32
      if (above < 0 || candidate >= chunk.length) break;
      uint32 bits = 0;
#pragma unroll PAIRS_AT_ONCE
      for (int bit = 0; bit < 32; ++bit) bits |= uint32(is_beaten_by(start + bit)) << bit;
      if (above < 32) bits &= (1u << above) - 1;
      overlaps[(tile * RIVALS + start) / 32 * chunk.pitch + candidate] = bits;
    }
    return;
  }

  bool is_struck = false;
  const int stride = (int(gridDim.y) - own_tiles) * RIVALS;
  for (int64 start = (tile - own_tiles) * RIVALS; start < kept; start += stride) {
    read_rival(start, kept);
    __syncthreads();
    if (!is_struck) {
#pragma unroll PAIRS_AT_ONCE
      for (int rival = 0; rival < RIVALS; ++rival) is_struck |= is_beaten_by(rival);
    }
    __syncthreads();
  }
  if (is_struck) atomicOr(&struck[candidate], 1u);
}

// One block, in which a thread owns one candidate of each round. A candidate stays if no rival
// that stays overlaps it. All vote at once until no vote changes, which takes as many steps as the
// longest chain of overlaps: a handful on real scenes, and never more than the round has candidates.
extern "C" __global__ void __launch_bounds__(ROUND)
settle(int64* order, Chunk chunk, const uint32* __restrict__ overlaps, uint32* __restrict__ struck,
       int* kept_count) {
  constexpr int WORDS = ROUND / 32;
  __shared__ uint32 staying[CHUNK / 32];

  const int thread = threadIdx.x, own_word = thread / 32;
  int kept = chunk.first ? *kept_count : 0;
  __syncthreads();  // before any thread can write it

  for (int start = 0; start < chunk.length && kept < chunk.limit; start += ROUND) {
    const int candidate = start + thread, first_word = start / 32;
    bool is_open = candidate < chunk.length;
    int64 index = 0;
    uint32 rivals[WORDS] = {};
    if (is_open) {
      index = order[int64(chunk.first) + candidate];
      uint32 beaten = chunk.first ? struck[candidate] : 0;
      struck[candidate] = 0;  // for the next chunk
      const uint32* column = overlaps + candidate;
#pragma unroll 16
      for (int word = 0; word < first_word; ++word, column += chunk.pitch) beaten |= *column & staying[word];
#pragma unroll
      for (int word = 0; word < WORDS; ++word, column += chunk.pitch)
        if (word <= own_word) rivals[word] = *column;
      is_open = !beaten;
    }

    bool stays = is_open, has_changed;
    do {
      const uint32 votes = vote_of_32(stays);
      if (thread % 32 == 0) staying[first_word + own_word] = votes;
      __syncthreads();
      uint32 beaten = 0;
#pragma unroll
      for (int word = 0; word < WORDS; ++word) beaten |= rivals[word] & staying[first_word + word];
      has_changed = stays != (is_open && !beaten);
      stays = is_open && !beaten;
    } while (__syncthreads_or(has_changed));

    int place = kept + __popc(staying[first_word + own_word] & ((1u << thread % 32) - 1));
#pragma unroll 4
    for (int word = 0; word < WORDS; ++word) {
      const int count = __popc(staying[first_word + word]);
      if (word < own_word) place += count;
      kept += count;
    }
    if (stays) order[place] = index;
  }
  if (thread == 0) *kept_count = at_most(kept, chunk.limit);
}

// Overlaps of masks, from the bits of pack_bits.cu.
#include "common/block_size.cuh"
#include "common/numbers.cuh"

#pragma import cuvision._ops.masks.params: IOU, IOS

constexpr int TILE = 4;  // masks of each set
// A tile's counts are its intersections, and then the areas of each set's masks.
constexpr int FIRST_AREAS = TILE * TILE, SECOND_AREAS = FIRST_AREAS + TILE, COUNTS = SECOND_AREAS + TILE;

struct MaskPairs {
  int64 words;  // in a mask
  int top, left;  // the first masks of this launch
  int rows, columns, metric;
};

// A block owns TILE × TILE pairs, and a thread every blockDim.x-th word of their masks.
extern "C" __global__ void __launch_bounds__(THREADS)
mask_iou(const uint32* __restrict__ first, const uint32* __restrict__ second, MaskPairs pairs,
         float* __restrict__ out) {
  __shared__ uint64 warp_counts[THREADS / 32][COUNTS];
  const int top = pairs.top + int(blockIdx.y) * TILE, left = pairs.left + int(blockIdx.x) * TILE;
  const uint32 *row_words[TILE], *column_words[TILE];
#pragma unroll
  for (int at = 0; at < TILE; ++at) {
    row_words[at] = first + at_most(top + at, pairs.rows - 1) * pairs.words + threadIdx.x;
    column_words[at] = second + at_most(left + at, pairs.columns - 1) * pairs.words + threadIdx.x;
  }
  uint32 counts[COUNTS] = {};
#pragma unroll 1
  for (int64 word = 0; word + threadIdx.x < pairs.words; word += blockDim.x) {
    uint32 rows[TILE], columns[TILE];
#pragma unroll
    for (int at = 0; at < TILE; ++at) {
      rows[at] = row_words[at][word], columns[at] = column_words[at][word];
      counts[FIRST_AREAS + at] += __popc(rows[at]), counts[SECOND_AREAS + at] += __popc(columns[at]);
    }
#pragma unroll
    for (int at = 0; at < TILE * TILE; ++at) counts[at] += __popc(rows[at / TILE] & columns[at % TILE]);
  }
#pragma unroll
  for (int at = 0; at < COUNTS; ++at) {
    uint64 count = counts[at];
#pragma unroll
    for (int flip = 16; flip; flip /= 2) count += shuffle_xor(count, flip);
    if (threadIdx.x % 32 == 0) warp_counts[threadIdx.x / 32][at] = count;
  }
  __syncthreads();

  const int row = threadIdx.x / TILE, column = threadIdx.x % TILE;
  if (row >= TILE || top + row >= pairs.rows || left + column >= pairs.columns) return;
  uint64 inter = 0, first_area = 0, second_area = 0;
#pragma unroll 1
  for (uint32 warp = 0; warp < blockDim.x / 32; ++warp) {
    const uint64* own = warp_counts[warp];
    inter += own[threadIdx.x], first_area += own[FIRST_AREAS + row], second_area += own[SECOND_AREAS + column];
  }
  const uint64 divisor = pairs.metric == IOU   ? first_area + second_area - inter
                         : pairs.metric == IOS ? at_most(first_area, second_area)
                                               : first_area;
  out[int64(top + row) * pairs.columns + left + column] = divisor ? float(inter) / float(divisor) : 0;
}

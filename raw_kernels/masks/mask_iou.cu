// Overlaps of masks, from the bits of pack_bits.cu.
#include "common/block_size.cuh"
#include "common/numbers.cuh"

#pragma import cuvision._ops.masks.params: IOU, IOS

constexpr int TILE = 4;                    // masks of each set
constexpr int COUNTS = TILE * (TILE + 2);  // a tile's intersections, and then the areas of each set's masks

struct MaskPairs {
  int64 words;  // in a mask
  int64 tiles, tiles_across;
  int rows, columns, metric;
};

// A block owns TILE × TILE pairs at a time, and a thread every blockDim.x-th word of their masks.
extern "C" __global__ void __launch_bounds__(THREADS)
mask_iou(const uint32* __restrict__ first, const uint32* __restrict__ second, MaskPairs pairs,
         float* __restrict__ out) {
  __shared__ uint64 warp_counts[THREADS / 32][COUNTS];
  for (int64 tile = blockIdx.x; tile < pairs.tiles; tile += gridDim.x) {
    const int top = int(tile / pairs.tiles_across) * TILE, left = int(tile % pairs.tiles_across) * TILE;
    uint32 counts[COUNTS] = {};
#pragma unroll 1
    for (int64 word = threadIdx.x; word < pairs.words; word += blockDim.x) {
      uint32 rows[TILE], columns[TILE];
#pragma unroll
      for (int at = 0; at < TILE; ++at) {
        rows[at] = first[at_most(top + at, pairs.rows - 1) * pairs.words + word];
        columns[at] = second[at_most(left + at, pairs.columns - 1) * pairs.words + word];
        counts[TILE * TILE + at] += __popc(rows[at]), counts[TILE * (TILE + 1) + at] += __popc(columns[at]);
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
    const uint32 row = threadIdx.x / TILE, column = threadIdx.x % TILE;
    if (row < TILE && top + int(row) < pairs.rows && left + int(column) < pairs.columns) {
      uint64 inter = 0, first_area = 0, second_area = 0;
#pragma unroll 1
      for (uint32 warp = 0; warp < blockDim.x / 32; ++warp) {
        inter += warp_counts[warp][threadIdx.x];
        first_area += warp_counts[warp][TILE * TILE + row], second_area += warp_counts[warp][TILE * (TILE + 1) + column];
      }
      const uint64 divisor = pairs.metric == IOU   ? first_area + second_area - inter
                             : pairs.metric == IOS ? at_most(first_area, second_area)
                                                   : first_area;
      out[int64(top + row) * pairs.columns + left + column] = divisor ? float(inter) / float(divisor) : 0;
    }
    __syncthreads();
  }
}

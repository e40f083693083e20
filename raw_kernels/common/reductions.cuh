// Sums over all the pixels of a batch, in a fixed order. blockDim.x adjacent threads take adjacent packs
// of channels, and blockIdx.y picks a part of the pixels.
#include "common/thread_index.cuh"

constexpr int MAX_REDUCTION_LANES = 8;  // the limit on blockDim.x

// Calls visit(image, row, column) for this thread's pixels, with no division in the loop.
template <class Visit> INLINE void for_each_pixel(const Images& images, Visit visit) {
  const int first = blockIdx.y * blockDim.y + threadIdx.y, stride = gridDim.y * blockDim.y;
  const uint32 width = images.width, height = images.height;
  const uint32 column_increment = stride % width, row_increment = stride / width % height,
               image_increment = stride / width / height;
  uint32 column = first % width, row = first / width % height;
#pragma unroll 2
  for (uint32 image = first / width / height; image < uint32(images.batch); image += image_increment) {
    visit(index_t(image), int(row), int(column));
    column += column_increment, row += row_increment;
    if (column >= width) column -= width, ++row;
    if (row >= height) row -= height, ++image;
  }
}

// Reduces `sums` over threadIdx.y, into the threads whose y is 0. Every thread of the block must call it.
INLINE void sum_over_pixels(Pack& sums) {
  __shared__ Pack warp_sums[THREADS / 32][MAX_REDUCTION_LANES];
  const int thread = threadIdx.y * blockDim.x + threadIdx.x;
  for (int flip = 16; flip >= int(blockDim.x); flip /= 2)
#pragma unroll
    for (int c = 0; c < PACK; ++c) sums.channel[c] += shuffle_xor(sums.channel[c], flip);
  if (thread % 32 < int(blockDim.x)) warp_sums[thread / 32][threadIdx.x] = sums;
  __syncthreads();
  if (threadIdx.y == 0)
#pragma unroll 1
    for (int warp = 1; warp < THREADS / 32; ++warp) add_weighted(sums, warp_sums[warp][threadIdx.x], 1);
  __syncthreads();
}

// Calls sum_over_pixels(), and then writes the first `remaining` channels to `out`.
INLINE void store_sums(Pack sums, real* __restrict__ out, int remaining) {
  sum_over_pixels(sums);
#pragma unroll
  for (int c = 0; c < PACK; ++c)
    if (threadIdx.y == 0 && c < remaining) out[c] = sums.channel[c];
}

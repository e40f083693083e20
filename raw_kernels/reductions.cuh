// Sums over all the pixels of a batch, in a fixed order. blockDim.x adjacent threads take adjacent packs
// of channels, and blockIdx.y picks a part of the pixels.
#include "items.cuh"

constexpr int MOST_LANES = 8;

// Calls visit(image, row, column) for this thread's share, with no division in the loop.
template <class Visit> INLINE void for_each_pixel(const Images& images, Visit visit) {
  const int first = blockIdx.y * blockDim.y + threadIdx.y, stride = gridDim.y * blockDim.y;
  const uint32 width = images.width, height = images.height;
  const uint32 columns_on = stride % width, rows_on = stride / width % height, images_on = stride / width / height;
  uint32 column = first % width, row = first / width % height;
#pragma unroll 2
  for (uint32 image = first / width / height; image < uint32(images.batch); image += images_on) {
    visit(index_t(image), int(row), int(column));
    column += columns_on, row += rows_on;
    if (column >= width) column -= width, ++row;
    if (row >= height) row -= height, ++image;
  }
}

// Leaves the block's sums with the threads whose y is 0. All of its threads must call it.
INLINE void sum_over_pixels(Pack& sums) {
  __shared__ Pack parts[THREADS / 32][MOST_LANES];
  const int thread = threadIdx.y * blockDim.x + threadIdx.x;
  for (int flip = 16; flip >= int(blockDim.x); flip /= 2)
#pragma unroll
    for (int c = 0; c < PACK; ++c) sums.channel[c] += swapped_in_32(sums.channel[c], flip);
  if (thread % 32 < int(blockDim.x)) parts[thread / 32][threadIdx.x] = sums;
  __syncthreads();
  if (threadIdx.y == 0)
#pragma unroll 1
    for (int part = 1; part < THREADS / 32; ++part) add_weighted(sums, parts[part][threadIdx.x], 1);
  __syncthreads();
}

// That, and then the first `remaining` of them to `out`.
INLINE void store_sums(Pack sums, real* __restrict__ out, int remaining) {
  sum_over_pixels(sums);
#pragma unroll
  for (int c = 0; c < PACK; ++c)
    if (threadIdx.y == 0 && c < remaining) out[c] = sums.channel[c];
}

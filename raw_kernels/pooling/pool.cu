// Max and average pooling.
//
// Options, in addition to those of images.cuh:
//   METHOD  POOL_MAX, POOL_MEAN or POOL_MAX_WITH_INDICES
#include "pooling/pooling.cuh"

// A thread owns a pack of channels of one result pixel. Without indices, 2^sharing adjacent threads own the same
// pack and split the window's columns. The forward writes `output` and any `indices`. The backward passes a null
// `output`, and gets the indices in `argmax`. `result` has the steps of `output`, `indices` and `argmax`.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
pool(const data_t* __restrict__ input, Images images, Window window, Divisor divisor, ThreadLayout items, int sharing,
     void* output, ArrayLayout result, int64* __restrict__ indices, index_t* __restrict__ argmax) {
  if (METHOD == POOL_MAX_WITH_INDICES) sharing = 0;
  const ThreadIndex item(items, sharing);
  const index_t image = item.exists ? item.image : 0;
  const int row = item.row, column = item.column, lanes = 1 << sharing, lane = threadIdx.x & (lanes - 1);
  const int channel = item.pack * PACK, remaining = images.channels - channel;
  const int top = row * window.row_stride - window.top, left = column * window.column_stride - window.left;
  const Range rows = taps_inside(top, window.rows, window.row_dilation, images.height);
  const Range columns = taps_inside(left, window.columns, window.column_dilation, images.width);
  const PackReader reader(input + offset_in(images, image, channel, 0, 0), images.channel_step, remaining);
  Pack pooled = filled_pack(METHOD == POOL_MEAN ? 0 : -infinity());
  // If a window holds only minus infinity, its index is that of its first tap on the image.
  const bool has_taps = rows.first < rows.stop && columns.first < columns.stop;
  const index_t first = !has_taps ? NO_PIXEL
                                  : index_t(top + rows.first * window.row_dilation) * images.width + left +
                                        columns.first * window.column_dilation;
  index_t max_index[PACK];
#pragma unroll
  for (int c = 0; c < PACK; ++c) max_index[c] = first;
#pragma unroll 1
  for (int ky = rows.first; ky < rows.stop; ++ky) {
    Pack row_sum = {};  // summing each row first limits a large window's rounding error
#pragma unroll 2
    for (int kx = columns.first + lane; kx < columns.stop; kx += lanes) {
      const int y = top + ky * window.row_dilation, x = left + kx * window.column_dilation;
      const Pack pixel = reader.load(offset_in(images, 0, 0, y, x));
#pragma unroll
      for (int c = 0; c < PACK; ++c) {
        const real value = pixel.channel[c];
        if (METHOD == POOL_MEAN) row_sum.channel[c] += value;
        else if (value > pooled.channel[c] || value != value)
          pooled.channel[c] = value, max_index[c] = index_t(y) * images.width + x;
      }
    }
    if (METHOD == POOL_MEAN) add_weighted(pooled, row_sum, 1);
  }
  for (int flip = lanes / 2; flip; flip /= 2)
#pragma unroll
    for (int c = 0; c < PACK; ++c) {
      const real other = shuffle_xor(pooled.channel[c], flip);
      if (METHOD == POOL_MEAN) pooled.channel[c] += other;
      else if (other > pooled.channel[c] || other != other) pooled.channel[c] = other;
    }
  if (!item.exists || lane) return;
  const index_t at = offset_in(result, image, channel, row, column);
#pragma unroll
  for (int c = 0; c < PACK; ++c) {
    if (METHOD == POOL_MEAN) pooled.channel[c] /= divisor_of(divisor, window, row, column, images.height, images.width);
    if (METHOD != POOL_MAX_WITH_INDICES || c >= remaining) continue;
    if (output) indices[at + c * result.channel_step] = max_index[c];
    else argmax[at + c * result.channel_step] = max_index[c];
  }
  if (output) store_as<data_t>(pooled, output, at, result, remaining);
}

// Max and average pooling.
//
// Options, beside those of images.cuh:
//   METHOD  of pooling.cuh
#include "pooling.cuh"

// A thread owns a pack of channels of one result, or where there are no indices, shares its window's
// columns with the others of 2^sharing. Indices go to `indices`, or for the backward, which has no
// `output`, to `found`. All three have the same steps.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
pool(const data_t* __restrict__ input, Images images, Window window, Divisor divisor, Items items, int sharing,
     void* output, Result result, int64* __restrict__ indices, index_t* __restrict__ found) {
  if (METHOD == MAX_WITH_INDICES) sharing = 0;
  const Item item(items, sharing);
  const index_t image = item.exists ? item.image : 0;
  const int row = item.row, column = item.column, lanes = 1 << sharing, lane = threadIdx.x & (lanes - 1);
  const int channel = item.pack * PACK, remaining = images.channels - channel;
  const int top = row * window.row_stride - window.top, left = column * window.column_stride - window.left;
  const Range rows = taps_inside(top, window.rows, window.row_dilation, images.height);
  const Range columns = taps_inside(left, window.columns, window.column_dilation, images.width);
  const PackReader reader(input + offset_in(images, image, channel, 0, 0), images.channel_step, remaining);
  Pack pooled = filled_pack(METHOD == MEAN ? 0 : -infinity());
  // The first tap wins a window of minus infinities.
  const bool has_taps = rows.first < rows.stop && columns.first < columns.stop;
  const index_t first = !has_taps ? NO_PIXEL
                                  : index_t(top + rows.first * window.row_dilation) * images.width + left +
                                        columns.first * window.column_dilation;
  index_t winners[PACK];
#pragma unroll
  for (int c = 0; c < PACK; ++c) winners[c] = first;
#pragma unroll 1
  for (int down = rows.first; down < rows.stop; ++down) {
    Pack part = {};  // a large window's sum would outgrow its terms
#pragma unroll 2
    for (int across = columns.first + lane; across < columns.stop; across += lanes) {
      const int y = top + down * window.row_dilation, x = left + across * window.column_dilation;
      const Pack pixel = reader.load(offset_in(images, 0, 0, y, x));
#pragma unroll
      for (int c = 0; c < PACK; ++c) {
        const real value = pixel.channel[c];
        if (METHOD == MEAN) part.channel[c] += value;
        else if (value > pooled.channel[c] || value != value)
          pooled.channel[c] = value, winners[c] = index_t(y) * images.width + x;
      }
    }
    if (METHOD == MEAN) add_weighted(pooled, part, 1);
  }
  for (int flip = lanes / 2; flip; flip /= 2)
#pragma unroll
    for (int c = 0; c < PACK; ++c) {
      const real other = swapped_in_32(pooled.channel[c], flip);
      if (METHOD == MEAN) pooled.channel[c] += other;
      else if (other > pooled.channel[c] || other != other) pooled.channel[c] = other;
    }
  if (!item.exists || lane) return;
  const index_t at = offset_in(result, image, channel, row, column);
#pragma unroll
  for (int c = 0; c < PACK; ++c) {
    if (METHOD == MEAN) pooled.channel[c] /= divisor_of(divisor, window, row, column, images.height, images.width);
    if (METHOD != MAX_WITH_INDICES || c >= remaining) continue;
    if (output) indices[at + c * result.channel_step] = winners[c];
    else found[at + c * result.channel_step] = winners[c];
  }
  if (output) store_as<data_t>(pooled, output, at, result, remaining);
}

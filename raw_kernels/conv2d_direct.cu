// Direct convolution.
//
// Options, beside those of images.cuh:
//   DEPTHWISE  1 if each channel is a group of its own, in the input and in the result
#include "items.cuh"
#include "windows.cuh"

constexpr int ROWS = 4;  // of the result, that share each pack of weights

// The table of weights is [taps, inputs, packs, PACK]. To a depthwise kernel, all channels are one group.
struct Filters {
  int inputs, outputs;     // of a group
  int rows;                // of the result
  int multiplies_padding;  // 0 skips those taps, so that an infinite weight makes no NaN there
};

// A thread owns a pack of the result's channels, in a few rows of one column.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
conv2d_direct(const data_t* __restrict__ input, Images images, Window window, const real* __restrict__ weights,
              Filters filters, const real* __restrict__ bias, Items items, void* output, Result result) {
  const Item item(items);
  if (!item.exists) return;
  const index_t image = item.image;
  const int pack = item.pack, band = item.row, column = item.column;
  const GroupPack own(pack, filters.outputs);
  const int channel = own.group * filters.outputs + own.first, left = column * window.column_stride - window.left;
  const data_t* planes = input + offset_in(images, image, DEPTHWISE ? channel : own.group * filters.inputs, 0, 0);
  const PackReader reader(planes, images.channel_step, own.remaining);
  const Range taps = filters.multiplies_padding
                         ? Range{0, window.columns}
                         : taps_inside(left, window.columns, window.column_dilation, images.width);
  Pack sums[ROWS];
#pragma unroll
  for (int c = 0; c < PACK; ++c) sums[0].channel[c] = bias && c < own.remaining ? bias[channel + c] : 0;
#pragma unroll
  for (int row = 1; row < ROWS; ++row) sums[row] = sums[0];

#pragma unroll 1
  for (int down = 0; down < window.rows; ++down) {
    index_t lines[ROWS];
    bool inside[ROWS];
#pragma unroll
    for (int row = 0; row < ROWS; ++row) {
      const int y =
          at_most(band * ROWS + row, filters.rows - 1) * window.row_stride - window.top + down * window.row_dilation;
      inside[row] = y >= 0 && y < images.height, lines[row] = clamped(y, 0, images.height - 1) * images.row_step;
    }
    const index_t row_length = index_t(items.packs) * PACK;
    const real* weight =
        weights + (index_t(down) * window.columns + taps.first) * filters.inputs * row_length + pack * PACK;
#pragma unroll 1
    for (int across = taps.first; across < taps.stop; ++across) {
      const int x = left + across * window.column_dilation;
      const bool has_column = x >= 0 && x < images.width;
      index_t at = has_column ? x * images.column_step : 0;
#pragma unroll 1
      for (int term = 0; term < (DEPTHWISE ? 1 : filters.inputs);
           ++term, weight += row_length, at += images.channel_step) {
        const Pack factors = load_pack(weight);
#pragma unroll
        for (int row = 0; row < ROWS; ++row) {
          Pack pixel = {};
          if (inside[row] & has_column)
            pixel = DEPTHWISE ? reader.load(lines[row] + at) : filled_pack(widen(planes[lines[row] + at]));
#pragma unroll
          for (int c = 0; c < PACK; ++c)
            if (inside[row] || filters.multiplies_padding)
              sums[row].channel[c] = fma(pixel.channel[c], factors.channel[c], sums[row].channel[c]);
        }
      }
    }
  }
#pragma unroll
  for (int row = 0; row < ROWS; ++row)
    if (band * ROWS + row < filters.rows)
      store_result(sums[row], output, offset_in(result, image, channel, band * ROWS + row, column), result,
                   own.remaining);
}

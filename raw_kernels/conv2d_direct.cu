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
  const Range taps = taps_inside(left, window.columns, window.column_dilation, images.width);
  Pack sums[ROWS];
#pragma unroll
  for (int c = 0; c < PACK; ++c) sums[0].channel[c] = bias && c < own.remaining ? bias[channel + c] : 0;
#pragma unroll
  for (int row = 1; row < ROWS; ++row) sums[row] = sums[0];

  const auto top_of = [&](int row) {
    return at_most(band * ROWS + row, filters.rows - 1) * window.row_stride - window.top;
  };
  const index_t row_length = index_t(items.packs) * PACK;

  // The padding's terms are 0, or NaN for a weight that is not finite. They have a loop of their
  // own, which only threads at the border enter, so that the main loop can skip those taps.
  const bool is_at_border = taps.stop - taps.first < window.columns || top_of(0) < 0 ||
                            top_of(ROWS - 1) + (window.rows - 1) * window.row_dilation >= images.height;
#pragma unroll 1
  for (int down = 0; down < (filters.multiplies_padding && is_at_border ? window.rows : 0); ++down) {
    int rows_outside = 0;  // a bit for each
#pragma unroll
    for (int row = 0; row < ROWS; ++row)
      rows_outside |= (uint32(top_of(row) + down * window.row_dilation) >= uint32(images.height)) << row;
#pragma unroll 1
    for (int across = 0; across < window.columns; ++across) {
      const int outside = across >= taps.first && across < taps.stop ? rows_outside : -1;
      const real* weight = weights + (index_t(down) * window.columns + across) * filters.inputs * row_length;
      Pack terms = {};
#pragma unroll 1
      for (int term = 0; term < (outside ? filters.inputs : 0); ++term, weight += row_length)
        add_weighted(terms, load_pack(weight + pack * PACK), 0);
#pragma unroll
      for (int row = 0; row < ROWS; ++row)
        if (outside >> row & 1) add_weighted(sums[row], terms, 1);
    }
  }

#pragma unroll 1
  for (int down = 0; down < window.rows; ++down) {
    index_t lines[ROWS];
    bool inside[ROWS];
#pragma unroll
    for (int row = 0; row < ROWS; ++row) {
      const int y = top_of(row) + down * window.row_dilation;
      inside[row] = y >= 0 && y < images.height, lines[row] = clamped(y, 0, images.height - 1) * images.row_step;
    }
    const real* weight =
        weights + (index_t(down) * window.columns + taps.first) * filters.inputs * row_length + pack * PACK;
#pragma unroll 1
    for (int across = taps.first; across < taps.stop; ++across) {
      index_t at = (left + across * window.column_dilation) * images.column_step;
#pragma unroll 1
      for (int term = 0; term < (DEPTHWISE ? 1 : filters.inputs);
           ++term, weight += row_length, at += images.channel_step) {
        const Pack factors = load_pack(weight);
#pragma unroll
        for (int row = 0; row < ROWS; ++row) {
          const Pack pixel = DEPTHWISE ? reader.load(lines[row] + at) : filled_pack(widen(planes[lines[row] + at]));
#pragma unroll
          for (int c = 0; c < PACK; ++c)
            if (inside[row]) sums[row].channel[c] = fma(pixel.channel[c], factors.channel[c], sums[row].channel[c]);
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

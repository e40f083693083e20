// Direct convolution.
//
// Options, in addition to those of images.cuh:
//   DEPTHWISE  1 if each channel is a group of its own, in the input and in the result
#include "common/thread_index.cuh"
#include "common/windows.cuh"

constexpr int ROWS = 4;  // result rows per thread; they share each load of weights

// The table of weights is [taps, inputs, packs, PACK]. A depthwise kernel treats all channels as one group.
struct Filters {
  int inputs, outputs;     // of a group
  int rows;                // of the result
  int multiplies_padding;  // if 0, taps in the padding are skipped, so an infinite weight makes no NaN there
};

// A thread owns a pack of the result's channels, in a few rows of one column.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
conv2d_direct(const data_t* __restrict__ input, Images images, Window window, const real* __restrict__ weights,
              Filters filters, const real* __restrict__ bias, ThreadLayout items, void* output, ArrayLayout result) {
  const ThreadIndex item(items);
  if (!item.exists) return;
  const index_t image = item.image;
  const int pack = item.pack, band = item.row, column = item.column;
  const GroupPack in_group(pack, filters.outputs);
  const int channel = in_group.group * filters.outputs + in_group.first;
  const int left = column * window.column_stride - window.left;
  const data_t* planes =
      input + offset_in(images, image, DEPTHWISE ? channel : in_group.group * filters.inputs, 0, 0);
  const PackReader reader(planes, images.channel_step, in_group.remaining);
  const Range taps = taps_inside(left, window.columns, window.column_dilation, images.width);
  Pack sums[ROWS];
#pragma unroll
  for (int c = 0; c < PACK; ++c) sums[0].channel[c] = bias && c < in_group.remaining ? bias[channel + c] : 0;
#pragma unroll
  for (int row = 1; row < ROWS; ++row) sums[row] = sums[0];

  const auto top_of = [&](int row) {
    return at_most(band * ROWS + row, filters.rows - 1) * window.row_stride - window.top;
  };
  const index_t row_length = index_t(items.packs) * PACK;

  // A tap in the padding adds 0, or NaN if its weight is not finite. This loop adds those terms, so that the main
  // loop can skip the padding. Only threads at the border enter it.
  const bool is_at_border = taps.stop - taps.first < window.columns || top_of(0) < 0 ||
                            top_of(ROWS - 1) + (window.rows - 1) * window.row_dilation >= images.height;
#pragma unroll 1
  for (int ky = 0; ky < (filters.multiplies_padding && is_at_border ? window.rows : 0); ++ky) {
    int rows_outside = 0;  // one bit for each of the thread's rows
#pragma unroll
    for (int row = 0; row < ROWS; ++row)
      rows_outside |= (uint32(top_of(row) + ky * window.row_dilation) >= uint32(images.height)) << row;
#pragma unroll 1
    for (int kx = 0; kx < window.columns; ++kx) {
      const int outside = kx >= taps.first && kx < taps.stop ? rows_outside : -1;
      const real* weight = weights + (index_t(ky) * window.columns + kx) * filters.inputs * row_length;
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
  for (int ky = 0; ky < window.rows; ++ky) {
    index_t lines[ROWS];
    bool inside[ROWS];
#pragma unroll
    for (int row = 0; row < ROWS; ++row) {
      const int y = top_of(row) + ky * window.row_dilation;
      inside[row] = y >= 0 && y < images.height, lines[row] = clamped(y, 0, images.height - 1) * images.row_step;
    }
    const real* weight =
        weights + (index_t(ky) * window.columns + taps.first) * filters.inputs * row_length + pack * PACK;
#pragma unroll 1
    for (int kx = taps.first; kx < taps.stop; ++kx) {
      index_t at = (left + kx * window.column_dilation) * images.column_step;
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
                   in_group.remaining);
}

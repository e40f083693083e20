// im2col: copies a convolution's windows from channels-last images into columns.
//
// Options are those of images.cuh.
#include "convolution/im2col.cuh"

constexpr int PIXELS = 8;  // per thread, to spread the cost of its index divisions

constexpr int UNIT = VECTORED ? PACK : 1;  // the channels that one load copies

// Raw storage for a unit of channels, which is copied without conversion.
template <int BYTES> struct alignas(BYTES) Bits {
  static constexpr int WORDS = BYTES / 4;
  uint32 word[WORDS];
};
template <> struct Bits<2> {
  static constexpr int WORDS = 1;
  uint16 word[WORDS];
};
using Unit = Bits<UNIT * sizeof(data_t)>;

// A thread owns one unit of channels of one tap, for a run of PIXELS pixels. The items are
// [groups, runs of pixels, taps, units], so adjacent threads write adjacent addresses.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
unfold(const data_t* __restrict__ input, Images images, Window window, ThreadLayout items, Columns shape,
       data_t* __restrict__ columns) {
  const ThreadIndex item(items);
  if (!item.exists) return;
  const index_t group = item.image;
  const int unit = item.pack, run = item.row, tap = item.column;
  const int y_offset = tap / window.columns * window.row_dilation - window.top;
  const int x_offset = tap % window.columns * window.column_dilation - window.left;
  const index_t first = index_t(run) * PIXELS, line = first / shape.columns;
  index_t image = line / shape.rows;
  int row = int(line - image * shape.rows), column = int(first - line * shape.columns);
  Unit units[PIXELS];
#pragma unroll
  for (int pixel = 0; pixel < PIXELS; ++pixel) {
    const int y = row * window.row_stride + y_offset, x = column * window.column_stride + x_offset;
    const bool is_inside = image < images.batch && y >= 0 && y < images.height && x >= 0 && x < images.width;
    const index_t at = is_inside ? offset_in(images, image, group * shape.channels + unit * UNIT, y, x) : 0;
    const Unit stored = *reinterpret_cast<const Unit*>(input + at);
#pragma unroll
    for (int word = 0; word < Unit::WORDS; ++word) units[pixel].word[word] = is_inside ? stored.word[word] : 0;
    if (++column == shape.columns) column = 0, ++row;
    if (row == shape.rows) row = 0, ++image;
  }
  data_t* target = columns + tap_offset(shape, group, first, tap) + unit * UNIT;
#pragma unroll
  for (int pixel = 0; pixel < PIXELS; ++pixel)
    if (first + pixel < shape.pixels) *reinterpret_cast<Unit*>(target + pixel * shape.length) = units[pixel];
}

// Copies a convolution's windows from channels-last images into columns.
//
// Options are those of images.cuh.
#include "columns.cuh"

constexpr int PIXELS = 8;  // that share the divisions which find a thread's place

constexpr int UNIT = VECTORED ? PACK : 1;

// The bits of that many channels.
template <int BYTES> struct alignas(BYTES) Bits {
  static constexpr int WORDS = BYTES / 4;
  uint32 word[WORDS];
};
template <> struct Bits<2> {
  static constexpr int WORDS = 1;
  uint16 word[WORDS];
};
using Unit = Bits<UNIT * sizeof(data_t)>;

// A thread owns one place in the columns of a few pixels, and adjacent threads adjacent places. So the
// items are [groups, runs of pixels, taps] with the units of a group's channels last.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
unfold(const data_t* __restrict__ input, Images images, Window window, Items items, Columns shape,
       data_t* __restrict__ columns) {
  const Item item(items);
  if (!item.exists) return;
  const index_t group = item.image;
  const int unit = item.pack, run = item.row, tap = item.column;
  const int down = tap / window.columns * window.row_dilation - window.top;
  const int across = tap % window.columns * window.column_dilation - window.left;
  const index_t first = index_t(run) * PIXELS, line = first / shape.columns;
  index_t image = line / shape.rows;
  int row = int(line - image * shape.rows), column = int(first - line * shape.columns);
  Unit units[PIXELS];
#pragma unroll
  for (int pixel = 0; pixel < PIXELS; ++pixel) {
    const int y = row * window.row_stride + down, x = column * window.column_stride + across;
    const bool is_inside = image < images.batch && y >= 0 && y < images.height && x >= 0 && x < images.width;
    const index_t at = is_inside ? offset_in(images, image, group * shape.channels + unit * UNIT, y, x) : 0;
    const Unit stored = *reinterpret_cast<const Unit*>(input + at);
#pragma unroll
    for (int word = 0; word < Unit::WORDS; ++word) units[pixel].word[word] = is_inside ? stored.word[word] : 0;
    if (++column == shape.columns) column = 0, ++row;
    if (row == shape.rows) row = 0, ++image;
  }
  data_t* target = columns + tap_in(shape, group, first, tap) + unit * UNIT;
#pragma unroll
  for (int pixel = 0; pixel < PIXELS; ++pixel)
    if (first + pixel < shape.pixels) *reinterpret_cast<Unit*>(target + pixel * shape.length) = units[pixel];
}

// The columns (im2col matrix) of a block of the result: [groups, N, rows, columns, taps * channels of a group].
#include "common/thread_index.cuh"
#include "common/windows.cuh"

struct Columns {
  index_t pixels, length;       // N * rows * columns, and taps * channels
  int rows, columns, channels;  // the height and width of this piece of the result, and the channels of a group
};

// The offset in the columns of a tap's first channel.
INLINE index_t tap_offset(const Columns& shape, index_t group, index_t pixel, index_t tap) {
  return (group * shape.pixels + pixel) * shape.length + tap * shape.channels;
}

// A block of a convolution's windows: [groups, N, rows, columns, taps * channels of a group].
#include "items.cuh"
#include "windows.cuh"

struct Columns {
  index_t pixels, length;  // in a group, and of a pixel's column
  int rows, columns, channels;
};

INLINE index_t tap_in(const Columns& shape, index_t group, index_t pixel, index_t tap) {
  return (group * shape.pixels + pixel) * shape.length + tap * shape.channels;
}

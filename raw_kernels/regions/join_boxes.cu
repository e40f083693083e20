// Joins one [L, width] array of boxes per image into [K, 1 + width], with the image index first.
//
// Options:
//   BOX   the boxes' storage type
//   REAL  the result's type
#include "common/block_size.cuh"
#include "common/numbers.cuh"

using box_t = BOX;
using real = REAL;

constexpr int MAX_SOURCES = 64;

// Passed by value, because copying a table to the device would break graph capture.
struct Sources {
  uint64 address[MAX_SOURCES];
  int64 box_step[MAX_SOURCES], column_step[MAX_SOURCES];
  int length[MAX_SOURCES], image[MAX_SOURCES], first_row[MAX_SOURCES];
};

// A thread owns one box of the source that blockIdx.y names.
extern "C" __global__ void __launch_bounds__(THREADS)
join_boxes(Sources sources, int width, real* __restrict__ table) {
  const int source = blockIdx.y;
  const int64 box = int64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (box >= sources.length[source]) return;
  const box_t* corners = reinterpret_cast<const box_t*>(sources.address[source]) + box * sources.box_step[source];
  real* row = table + (sources.first_row[source] + box) * (1 + width);
  row[0] = real(sources.image[source]);
  for (int column = 0; column < width; ++column)
    row[1 + column] = real(widen(corners[column * sources.column_step[source]]));
}

// Overlaps of boxes, with no workspace.
//
// Options, besides those of shapes.cuh:
//   PENALISED  whether the metric is the generalised, distance or complete IoU
#include "blocks.cuh"
#include "penalised_iou.cuh"
#include "shapes.cuh"

struct Table {
  int64 image_step, row_step, column_step;  // of the result, in elements
  int rows, columns;
  int tile_rows, column_bits;  // a tile has at most THREADS rows, and 2^column_bits columns
};

// Integers are compared in float64, and their overlaps are stored as float32.
INLINE void store_overlap(real value, void* out, int64 at, bool is_float32) {
  if (sizeof(real) == 4 || is_float32) static_cast<float*>(out)[at] = float(value);
  else static_cast<real*>(out)[at] = value;
}

// A block owns a tile of one image (blockIdx.y), whose rows it holds in shared memory. A thread owns
// one column, and all the tile's rows or, where the result is narrow, a share of them.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
pairwise(const box_t* __restrict__ first, BoxLayout first_layout, const box_t* __restrict__ second,
         BoxLayout second_layout, int metric, real eps, Table table, void* __restrict__ out, int is_float32) {
  __shared__ Shape ones[THREADS];
#if PENALISED
  __shared__ real slants[THREADS];
#endif
  const int thread = threadIdx.x, tile_columns = 1 << table.column_bits;
  const uint32 tiles_across = (table.columns - 1) / tile_columns + 1;
  const int top = blockIdx.x / tiles_across * table.tile_rows, rows = at_most(table.rows - top, table.tile_rows);
  const int64 image = blockIdx.y, column = blockIdx.x % tiles_across * tile_columns + (thread & (tile_columns - 1));
  if (thread < rows) {
    first += image * first_layout.image_step + (top + thread) * first_layout.box_step;
    ones[thread] = read_shape(first, first_layout);
#if PENALISED
    slants[thread] = metric == COMPLETE ? slant_of(ones[thread]) : 0;
#endif
  }
  __syncthreads();
  if (column >= table.columns) return;

  second += image * second_layout.image_step + column * second_layout.box_step;
  const Shape other = read_shape(second, second_layout);
#if PENALISED
  const real slant = metric == COMPLETE ? slant_of(other) : 0;
#endif
  const int first_row = thread >> table.column_bits, row_gap = THREADS >> table.column_bits;
  int64 at = image * table.image_step + (int64(top) + first_row) * table.row_step + column * table.column_step;
#pragma unroll PAIRS_AT_ONCE
  for (int row = first_row; row < rows; row += row_gap, at += row_gap * table.row_step) {
#if PENALISED
    store_overlap(less_penalty(ones[row], other, slant - slants[row], metric, eps), out, at, is_float32);
#else
    store_overlap(overlap(ones[row], other, metric), out, at, is_float32);
#endif
  }
}

// A thread owns one pair.
extern "C" __global__ void __launch_bounds__(THREADS)
paired(const box_t* __restrict__ first, BoxLayout first_layout, const box_t* __restrict__ second,
       BoxLayout second_layout, int metric, int64 start, int64 count, int64 per_image, int64 image_step,
       int64 pair_step, void* __restrict__ out, int is_float32) {
  const int64 pair = start + int64(blockIdx.x) * THREADS + threadIdx.x;
  if (pair >= count) return;
  const int64 image = pair / per_image, place = pair - image * per_image;
  const auto read = [&](const box_t* boxes, const BoxLayout& layout) {
    return read_shape(boxes + image * layout.image_step + place * layout.box_step, layout);
  };
  const real value = overlap(read(first, first_layout), read(second, second_layout), metric);
  store_overlap(value, out, image * image_step + place * pair_step, is_float32);
}

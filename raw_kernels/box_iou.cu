// Overlaps of boxes, with no workspace.
//
// Options, besides those of shapes.cuh:
//   PENALISED  whether the metric is the generalised, distance or complete IoU
#include "blocks.cuh"
#include "shapes.cuh"

struct Table {
  int64 image_step, row_step, column_step;  // of the result, in elements
  int rows, columns;
  int tile_rows, column_bits;  // a tile has at most THREADS rows, and 2^column_bits columns
};

#if PENALISED
INLINE real slant_of(const Box& box) { return atan((box.x2 - box.x1) / (box.y2 - box.y1)); }

// `slant`, the angle between the boxes' diagonals, counts for the complete IoU alone.
INLINE real less_penalty(const Box& first, const Box& second, real slant, int metric, real eps) {
  const real shared = intersection(first, second), either = first.area() + second.area() - shared;
  const real iou = shared / either;
  const real width = at_least<real>(fmax(first.x2, second.x2) - fmin(first.x1, second.x1), 0);
  const real height = at_least<real>(fmax(first.y2, second.y2) - fmin(first.y1, second.y1), 0);
  if (metric == GENERALIZED) return iou - (width * height - either) / (width * height);
  const real across = (first.x1 + first.x2) * 0.5f - (second.x1 + second.x2) * 0.5f;
  const real down = (first.y1 + first.y2) * 0.5f - (second.y1 + second.y2) * 0.5f;
  const real result = iou - (across * across + down * down) / (width * width + height * height + eps);
  if (metric == DISTANCE) return result;
  const real unlike = slant * slant * real(4 / (PI * PI));
  return result - unlike / (1 - iou + unlike + eps) * unlike;
}
#endif

// A block owns a tile of one image (blockIdx.y), whose rows it holds in shared memory. A thread owns
// one column, and all the tile's rows or, where the result is narrow, a share of them.
extern "C" __global__ void __launch_bounds__(THREADS)
pairwise(const box_t* __restrict__ first, BoxLayout first_layout, const box_t* __restrict__ second,
         BoxLayout second_layout, int metric, real eps, Table table, real* __restrict__ out) {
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
  out += image * table.image_step + (int64(top) + first_row) * table.row_step + column * table.column_step;
#pragma unroll PAIRS_AT_ONCE
  for (int row = first_row; row < rows; row += row_gap, out += row_gap * table.row_step) {
#if PENALISED
    *out = less_penalty(ones[row], other, slant - slants[row], metric, eps);
#else
    *out = overlap(ones[row], other, metric);
#endif
  }
}

// A thread owns one pair.
extern "C" __global__ void __launch_bounds__(THREADS)
paired(const box_t* __restrict__ first, BoxLayout first_layout, const box_t* __restrict__ second,
       BoxLayout second_layout, int metric, int64 start, int64 count, int64 per_image, int64 image_step,
       int64 pair_step, real* __restrict__ out) {
  const int64 pair = start + int64(blockIdx.x) * THREADS + threadIdx.x;
  if (pair >= count) return;
  const int64 image = pair / per_image, place = pair - image * per_image;
  const auto read = [&](const box_t* boxes, const BoxLayout& layout) {
    return read_shape(boxes + image * layout.image_step + place * layout.box_step, layout);
  };
  out[image * image_step + place * pair_step] = overlap(read(first, first_layout), read(second, second_layout), metric);
}

// Overlaps of boxes, with no workspace.
//
// Options, besides those of any_format.cuh:
//   PENALISED  whether the metric is the generalised, distance or complete IoU
#include "common/block_size.cuh"
#include "boxes/penalised_iou.cuh"
#include "boxes/any_format.cuh"

// The [B, rows, columns] result of `pairwise`, and how it is tiled.
struct PairwiseLayout {
  int64 image_step, row_step, column_step;  // in elements
  int rows, columns;
  int tile_rows, column_bits;  // a tile has at most THREADS rows, and 2^column_bits columns
};

// The [B, per_image] result of `paired`.
struct PairedLayout {
  int64 image_step, pair_step;  // in elements
  int64 pairs, per_image;       // in the whole batch, and in one image
};

// Integers are compared in float64, and their overlaps are stored as float32.
INLINE void store_overlap(real value, void* out, int64 at, bool is_float32) {
  if (sizeof(real) == 4 || is_float32) static_cast<float*>(out)[at] = float(value);
  else static_cast<real*>(out)[at] = value;
}

// A block owns a tile of one image (blockIdx.y), and holds the tile's row boxes in shared memory. A thread
// owns one column of the tile. If the result is narrow, several threads split each column's rows.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
pairwise(const box_t* __restrict__ first, BoxLayout first_layout, const box_t* __restrict__ second,
         BoxLayout second_layout, int metric, real eps, PairwiseLayout result, void* __restrict__ out, int is_float32) {
  __shared__ Shape row_boxes[THREADS];
#if PENALISED
  __shared__ real row_angles[THREADS];
#endif
  const int thread = threadIdx.x, tile_columns = 1 << result.column_bits;
  const uint32 tiles_across = (result.columns - 1) / tile_columns + 1;
  const int top = blockIdx.x / tiles_across * result.tile_rows, rows = at_most(result.rows - top, result.tile_rows);
  const int64 image = blockIdx.y, column = blockIdx.x % tiles_across * tile_columns + (thread & (tile_columns - 1));
  if (thread < rows) {
    first += image * first_layout.image_step + (top + thread) * first_layout.box_step;
    row_boxes[thread] = read_shape(first, first_layout);
#if PENALISED
    row_angles[thread] = metric == COMPLETE ? aspect_angle(row_boxes[thread]) : 0;
#endif
  }
  __syncthreads();
  if (column >= result.columns) return;

  second += image * second_layout.image_step + column * second_layout.box_step;
  const Shape column_box = read_shape(second, second_layout);
#if PENALISED
  const real column_angle = metric == COMPLETE ? aspect_angle(column_box) : 0;
#endif
  const int first_row = thread >> result.column_bits, row_gap = THREADS >> result.column_bits;
  int64 at = image * result.image_step + (int64(top) + first_row) * result.row_step + column * result.column_step;
#pragma unroll PAIRS_AT_ONCE
  for (int row = first_row; row < rows; row += row_gap, at += row_gap * result.row_step) {
#if PENALISED
    const real value = penalised_iou(row_boxes[row], column_box, column_angle - row_angles[row], metric, eps);
    store_overlap(value, out, at, is_float32);
#else
    store_overlap(overlap(row_boxes[row], column_box, metric), out, at, is_float32);
#endif
  }
}

// A thread owns one pair. A launch begins at pair `start`.
extern "C" __global__ void __launch_bounds__(THREADS)
paired(const box_t* __restrict__ first, BoxLayout first_layout, const box_t* __restrict__ second,
       BoxLayout second_layout, int metric, int64 start, PairedLayout result, void* __restrict__ out,
       int is_float32) {
  const int64 pair = start + int64(blockIdx.x) * THREADS + threadIdx.x;
  if (pair >= result.pairs) return;
  const int64 image = pair / result.per_image, index = pair - image * result.per_image;
  const auto read = [&](const box_t* boxes, const BoxLayout& layout) {
    return read_shape(boxes + image * layout.image_step + index * layout.box_step, layout);
  };
  const real value = overlap(read(first, first_layout), read(second, second_layout), metric);
  store_overlap(value, out, image * result.image_step + index * result.pair_step, is_float32);
}

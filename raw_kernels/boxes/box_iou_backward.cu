// The gradient of `box_iou` in one of its two sets of boxes. No atomics, so every run gives the same bits.
//
// The options are those of any_format.cuh, with a WIDTH of 4 or 5.
#include "common/block_size.cuh"
#include "boxes/overlap_gradients.cuh"

// The [B, rows, columns] gradient of the overlaps, with a row for each own box. Paired boxes have one column.
struct GradLayout {
  int64 image_step, row_step, column_step;  // in elements
  int64 images;
  int rows, columns;
};

// The [B, parts, rows, WIDTH] result. A part is the sum over one tile of THREADS other boxes.
struct PartLayout {
  int64 image_step, part_step, box_step;  // in elements
};

// A block owns one tile of the other boxes, which it holds in shared memory, and a tile of own boxes of one image.
// 2^sharing adjacent threads share an own box, so that they read adjacent gradients.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
pairwise_backward(const real* __restrict__ grads, GradLayout grad_layout, const box_t* __restrict__ own,
                  BoxLayout own_layout, const box_t* __restrict__ others, BoxLayout other_layout, int metric,
                  int sharing, real* __restrict__ out, PartLayout out_layout, int64 first_block) {
  __shared__ Shape other_boxes[THREADS];
  const int thread = threadIdx.x, lanes = 1 << sharing, tile_rows = THREADS >> sharing;
  const int parts = (grad_layout.columns - 1) / THREADS + 1, tiles = (grad_layout.rows - 1) / tile_rows + 1;
  const int64 block = first_block + blockIdx.x, rest = block / tiles, image = rest / parts;
  const int part = int(rest - image * parts), left = part * THREADS;
  const int columns = at_most(grad_layout.columns - left, THREADS);
  if (thread < columns) {
    others += image * other_layout.image_step + (left + thread) * other_layout.box_step;
    other_boxes[thread] = read_shape(others, other_layout);
  }
  __syncthreads();

  // A thread past the last row still takes part in the shuffles.
  const int64 row = (block - rest * tiles) * tile_rows + (thread >> sharing);
  const bool exists = row < grad_layout.rows;
  own += image * own_layout.image_step + (exists ? row : 0) * own_layout.box_step;
  const Shape own_box = read_shape(own, own_layout);
  Gradient sum = {};
  if (exists) {
    grads += image * grad_layout.image_step + row * grad_layout.row_step + left * grad_layout.column_step;
#pragma unroll 1
    for (int column = thread & (lanes - 1); column < columns; column += lanes)
      add_gradient(sum, grads[column * grad_layout.column_step], own_box, other_boxes[column], metric);
  }
#pragma unroll 1
  for (int flip = lanes / 2; flip; flip /= 2) {
    const auto across = [flip](Point point) { return Point{shuffle_xor(point.x, flip), shuffle_xor(point.y, flip)}; };
    sum = sum + Gradient{across(sum.centre), across(sum.size), WIDTH == 5 ? shuffle_xor(sum.turn, flip) : 0};
  }
  if (exists && !(thread & (lanes - 1))) {
    out += image * out_layout.image_step + part * out_layout.part_step + row * out_layout.box_step;
    write_gradient(sum, own_box, own_layout.format, out);
  }
}

// A thread owns one pair. A launch begins at pair `start`.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
paired_backward(const real* __restrict__ grads, GradLayout grad_layout, const box_t* __restrict__ own,
                BoxLayout own_layout, const box_t* __restrict__ others, BoxLayout other_layout, int metric,
                real* __restrict__ out, PartLayout out_layout, int64 start) {
  const int64 pair = start + int64(blockIdx.x) * THREADS + threadIdx.x;
  const int64 image = pair / grad_layout.rows, row = pair - image * grad_layout.rows;
  if (image >= grad_layout.images) return;
  const auto read = [&](const box_t* boxes, const BoxLayout& layout) {
    return read_shape(boxes + image * layout.image_step + row * layout.box_step, layout);
  };
  const Shape own_box = read(own, own_layout);
  const real weight = grads[image * grad_layout.image_step + row * grad_layout.row_step];
  Gradient gradient = {};
  add_gradient(gradient, weight, own_box, read(others, other_layout), metric);
  write_gradient(gradient, own_box, own_layout.format, out + image * out_layout.image_step + row * out_layout.box_step);
}

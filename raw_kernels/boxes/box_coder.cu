// Boxes to deltas, and back. The twin of cpu/box_coder.py.
//
// Options:
//   REAL  the compute type, which is the result's
#include "common/block_size.cuh"
#include "common/storage.cuh"

using real = REAL;

// [B, N, 4], with steps in elements.
struct RowLayout {
  int64 image_step, box_step, column_step;
  int storage;
};

struct Coder {
  real x_weight, y_weight, width_weight, height_weight, max_log_scale;
  int decodes;
};

struct alignas(16) Row {
  real column[4];
};

INLINE Row read_row(const void* __restrict__ rows, const RowLayout& layout, int64 image, int64 box) {
  return with_storage<real>(rows, layout.storage, [&](const auto* values) {
    Row row;
#pragma unroll
    for (int at = 0; at < 4; ++at)
      row.column[at] = widen(values[image * layout.image_step + box * layout.box_step + at * layout.column_step]);
    return row;
  });
}

// A thread owns one box. The batch has `count` boxes, `per_image` in each image. The result's rows are aligned.
extern "C" __global__ void __launch_bounds__(THREADS)
box_coder(const void* __restrict__ data, RowLayout data_layout, const void* __restrict__ anchors,
          RowLayout anchor_layout, real* __restrict__ out, RowLayout out_layout, Coder coder, int64 first, int64 count,
          int64 per_image) {
  const int64 index = first + int64(blockIdx.x) * THREADS + threadIdx.x;
  if (index >= count) return;
  const int64 image = index < per_image ? 0 : index / per_image, box = index - image * per_image;
  const Row given = read_row(data, data_layout, image, box), anchor = read_row(anchors, anchor_layout, image, box);
  const real weights[] = {coder.x_weight, coder.y_weight, coder.width_weight, coder.height_weight};
  Row result;
#pragma unroll
  for (int low = 0, high = 2; low < 2; ++low, ++high) {
    const real anchor_side = anchor.column[high] - anchor.column[low];
    if (coder.decodes) {
      const real centre = given.column[low] / weights[low] * anchor_side + (anchor.column[low] + anchor_side * 0.5f);
      // Given a NaN, at_most returns its second argument, so a NaN delta is kept.
      const real half = exp(at_most(coder.max_log_scale, given.column[high] / weights[high])) * anchor_side * 0.5f;
      result.column[low] = centre - half, result.column[high] = centre + half;
    } else {
      const real shift = (given.column[low] - anchor.column[low] + (given.column[high] - anchor.column[high])) * 0.5f;
      result.column[low] = shift / anchor_side * weights[low];
      result.column[high] = log((given.column[high] - given.column[low]) / anchor_side) * weights[high];
    }
  }
  *reinterpret_cast<Row*>(out + image * out_layout.image_step + box * out_layout.box_step) = result;
}

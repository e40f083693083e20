// Boxes to deltas, and back. The twin of cpu/box_coder.py.
//
// Options:
//   REAL  the compute type, which is the result's
#include "common/block_size.cuh"
#include "boxes/rows.cuh"

using real = REAL;

struct Coder {
  real x_weight, y_weight, width_weight, height_weight, max_log_scale;
  int decodes;
};

// A launch covers the boxes from `first` on. The batch has `total` boxes, `per_image` in each image.
struct BoxRange {
  int64 first, total, per_image;
};

// A thread owns one box, and stores code(read), where read(array, layout) is its row of an array. The result's rows
// are aligned.
template <class Code> INLINE void map_rows(const BoxRange& range, real* out, const RowLayout& out_layout, Code code) {
  const int64 index = range.first + int64(blockIdx.x) * THREADS + threadIdx.x;
  if (index >= range.total) return;
  const int64 image = index < range.per_image ? 0 : index / range.per_image, box = index - image * range.per_image;
  const auto read = [&](const void* rows, const RowLayout& layout) { return read_row<real>(rows, layout, image, box); };
  *reinterpret_cast<Row<real>*>(out + image * out_layout.image_step + box * out_layout.box_step) = code(read);
}

INLINE real half_side(real log_scale, real anchor_side, real limit) {
  // Given a NaN, at_most returns its second argument, so a NaN delta is kept.
  return exp(at_most(limit, log_scale)) * anchor_side * 0.5f;
}

extern "C" __global__ void __launch_bounds__(THREADS)
box_coder(const void* __restrict__ data, RowLayout data_layout, const void* __restrict__ anchors,
          RowLayout anchor_layout, real* __restrict__ out, RowLayout out_layout, Coder coder, BoxRange range) {
  map_rows(range, out, out_layout, [&](auto read) {
    const Row<real> given = read(data, data_layout), anchor = read(anchors, anchor_layout);
    const real weights[] = {coder.x_weight, coder.y_weight, coder.width_weight, coder.height_weight};
    Row<real> result;
#pragma unroll
    for (int low = 0, high = 2; low < 2; ++low, ++high) {
      const real anchor_side = anchor.column[high] - anchor.column[low];
      if (coder.decodes) {
        const real centre = given.column[low] / weights[low] * anchor_side + (anchor.column[low] + anchor_side * 0.5f);
        const real half = half_side(given.column[high] / weights[high], anchor_side, coder.max_log_scale);
        result.column[low] = centre - half, result.column[high] = centre + half;
      } else {
        const real shift = (given.column[low] - anchor.column[low] + (given.column[high] - anchor.column[high])) * 0.5f;
        result.column[low] = shift / anchor_side * weights[low];
        result.column[high] = log((given.column[high] - given.column[low]) / anchor_side) * weights[high];
      }
    }
    return result;
  });
}

extern "C" __global__ void __launch_bounds__(THREADS)
decode_backward(const void* __restrict__ grads, RowLayout grad_layout, const void* __restrict__ deltas,
                RowLayout delta_layout, const void* __restrict__ anchors, RowLayout anchor_layout,
                real* __restrict__ out, RowLayout out_layout, Coder coder, BoxRange range) {
  map_rows(range, out, out_layout, [&](auto read) {
    const Row<real> grad = read(grads, grad_layout), delta = read(deltas, delta_layout);
    const Row<real> anchor = read(anchors, anchor_layout);
    const real weights[] = {coder.x_weight, coder.y_weight, coder.width_weight, coder.height_weight};
    Row<real> result;
#pragma unroll
    for (int low = 0, high = 2; low < 2; ++low, ++high) {
      const real anchor_side = anchor.column[high] - anchor.column[low], log_scale = delta.column[high] / weights[high];
      const real half = half_side(log_scale, anchor_side, coder.max_log_scale);
      const real of_scale = (grad.column[high] - grad.column[low]) * half / weights[high];
      result.column[low] = (grad.column[low] + grad.column[high]) * anchor_side / weights[low];
      result.column[high] = log_scale > coder.max_log_scale ? 0 : of_scale;
    }
    return result;
  });
}

// Moving points by matrices. The twin of cpu/transform_points.py.
//
// The one option is BOX, from axis_aligned.cuh. A point is laid out as a box of `width` columns.
#include "boxes/per_box.cuh"
#include "common/matrices.cuh"

// A thread owns one point. The batch has `count` points, `per_image` in each image.
extern "C" __global__ void __launch_bounds__(THREADS)
transform_points(const box_t* __restrict__ points, BoxLayout layout, int64 first, int64 count, int64 per_image,
                 int width, const real* __restrict__ table, Matrices matrices, real* __restrict__ out) {
  const int64 index = first + int64(blockIdx.x) * THREADS + threadIdx.x;
  if (index >= count) return;
  const int64 image = index < per_image ? 0 : index / per_image;
  const box_t* columns = points + image * layout.image_step + (index - image * per_image) * layout.box_step;
  const Point point = read_point(columns, layout, 0);
  const Matrix matrix(matrices, table, image);
  const real divisor = matrix.times(2, point.x, point.y, 1);
  const real x = matrix.times(0, point.x, point.y, 1) / divisor, y = matrix.times(1, point.x, point.y, 1) / divisor;
  const bool are_finite = is_finite(x) & is_finite(y);
  out += index * width;
  out[0] = are_finite ? x : real(not_a_number()), out[1] = are_finite ? y : real(not_a_number());
#pragma unroll 1
  for (int column = 2; column < width; ++column) out[column] = widen(columns[column * layout.column_step]);
}

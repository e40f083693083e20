// Moving boxes by matrices. The twin of cpu/transform_boxes.py.
//
// Options, in addition to BOX from axis_aligned.cuh:
//   WIDTH  how many numbers a box has: 4, 5 or 8
#include "common/angles.cuh"
#include "boxes/per_box.cuh"
#include "common/matrices.cuh"

struct MovedBox {
  real value[WIDTH];
  bool is_valid;
};

// Returns the moved point and sets the perspective divisor, whose sign gives the side of the horizon.
INLINE Point move_point(const Matrix& matrix, Point point, real& divisor) {
  divisor = matrix.times(2, point.x, point.y, 1);
  return {matrix.times(0, point.x, point.y, 1) / divisor, matrix.times(1, point.x, point.y, 1) / divisor};
}

// Moves the corners in place, and returns whether all four are finite and on one side of the horizon.
INLINE bool move_corners(const Matrix& matrix, Point (&corners)[4]) {
  bool is_ahead = true, is_behind = true, are_finite = true;
#pragma unroll
  for (Point& corner : corners) {
    real divisor;
    corner = move_point(matrix, corner, divisor);
    is_ahead &= divisor > 0, is_behind &= divisor < 0, are_finite &= is_finite(corner.x) & is_finite(corner.y);
  }
  return (is_ahead | is_behind) & are_finite;
}

#if WIDTH == 4
INLINE MovedBox move_box(const box_t* box, const BoxLayout& layout, const Matrix& matrix) {
  const Box source = read_box(box, layout);
  Point corners[4] = {{source.x1, source.y1}, {source.x2, source.y1}, {source.x2, source.y2}, {source.x1, source.y2}};
  const bool is_valid = move_corners(matrix, corners);
  Point low = corners[0], high = corners[0];
#pragma unroll
  for (const Point& corner : corners)
    low = {fmin(low.x, corner.x), fmin(low.y, corner.y)}, high = {fmax(high.x, corner.x), fmax(high.y, corner.y)};
  const Point first = chosen(layout.format == CXCYWH, (low + high) * 0.5f, low);
  const Point second = chosen(layout.format == XYXY, high, high - low);
  return {{first.x, first.y, second.x, second.y}, is_valid};
}

#elif WIDTH == 8
INLINE MovedBox move_box(const box_t* box, const BoxLayout& layout, const Matrix& matrix) {
  Point at[4] = {read_point(box, layout, 0), read_point(box, layout, 2), read_point(box, layout, 4),
                 read_point(box, layout, 6)};
  const bool is_valid = move_corners(matrix, at);
  return {{at[0].x, at[0].y, at[1].x, at[1].y, at[2].x, at[2].y, at[3].x, at[3].y}, is_valid};
}

#else
// The vector from a rectangle's first corner to its centre.
INLINE Point half_diagonal(Point size, Rotation<real> turn) {
  return Point{size.x * turn.cos + size.y * turn.sin, size.y * turn.cos - size.x * turn.sin} * 0.5f;
}

INLINE MovedBox move_box(const box_t* box, const BoxLayout& layout, const Matrix& matrix) {
  Point origin = read_point(box, layout, 0), size = read_point(box, layout, 2);
  real angle = widen(box[4 * layout.column_step]), divisor;
  const Rotation<real> turn = cos_sin(wrap_degrees(angle));
  if (layout.format == XYWHR) origin = origin + half_diagonal(size, turn);
  origin = move_point(matrix, origin, divisor);

  real spread = 0;  // how much the divisor varies over the rectangle
  // The Jacobian at the centre times the direction (x, y) of a side of this `length`.
  const auto move_direction = [&](real x, real y, real length) -> Point {
    const real rate = matrix.times(2, x, y, 0);
    spread += fabs(rate * length);
    return {(matrix.times(0, x, y, 0) - origin.x * rate) / divisor,
        (matrix.times(1, x, y, 0) - origin.y * rate) / divisor};
  };
  const Point along = move_direction(turn.cos, 0 - turn.sin, size.x);
  const Point across = move_direction(turn.sin, turn.cos, size.y);
  const real stretch = sqrt(along.x * along.x + along.y * along.y);
  size = {size.x * stretch, size.y * (stretch > 0 ? fabs(along.x * across.y - along.y * across.x) / stretch : 0)};
  angle += atan2(0 - (turn.cos * along.y + turn.sin * along.x), turn.cos * along.x - turn.sin * along.y) *
      real(180 / PI);
  if (layout.format == XYWHR) origin = origin - half_diagonal(size, cos_sin(wrap_degrees(angle)));
  const bool are_finite = is_finite(origin.x) & is_finite(origin.y) & is_finite(size.x) & is_finite(size.y);
  return {{origin.x, origin.y, size.x, size.y, angle}, are_finite && spread < fabs(divisor) * 2};
}
#endif

// A thread owns one box. The batch has `count` boxes, `per_image` in each image.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
transform_boxes(const box_t* __restrict__ boxes, BoxLayout layout, int64 first, int64 count, int64 per_image,
                const real* __restrict__ table, Matrices matrices, box_t* __restrict__ out) {
  const int64 index = first + int64(blockIdx.x) * THREADS + threadIdx.x;
  if (index >= count) return;
  const int64 image = index < per_image ? 0 : index / per_image;
  const box_t* box = boxes + image * layout.image_step + (index - image * per_image) * layout.box_step;
  const MovedBox moved = move_box(box, layout, Matrix(matrices, table, image));
#pragma unroll
  for (int column = 0; column < WIDTH; ++column)
    out[WIDTH * index + column] = narrow<box_t>(moved.is_valid ? moved.value[column] : real(not_a_number()));
}

// Moving boxes by matrices. The twin of cpu/transform_boxes.py.
//
// Options, in addition to BOX from axis_aligned.cuh:
//   WIDTH  how many numbers a box of the result has: 4, 5 or 8
#include "boxes/per_box.cuh"
#include "boxes/rotated.cuh"
#include "common/matrices.cuh"

struct Target {
  real clip[2];   // (height, width), unless the kernel is given a table of them
  int clip_step;  // between the table's sizes: 2, or 0 if one serves every image
  int clips, format;
  int is_widened;  // whether the result holds `real`, and not box_t
};

struct MovedBox {
  real value[WIDTH];
  bool is_valid;
};

// Returns the moved point and sets the perspective divisor, whose sign gives the side of the horizon.
INLINE Point move_point(const Matrix& matrix, Point point, real& divisor) {
  divisor = matrix.times(2, point.x, point.y, 1);
  return {matrix.times(0, point.x, point.y, 1) / divisor, matrix.times(1, point.x, point.y, 1) / divisor};
}

// Sets the moved corners, and returns whether all four are finite and on one side of the horizon.
INLINE bool move_corners(const box_t* box, const BoxLayout& layout, const Matrix& matrix, Point (&corners)[4]) {
  const Box source = read_box(box, layout);
  corners[0] = {source.x1, source.y1};
  if (layout.format == XYXYXYXY) {
    corners[1] = {source.x2, source.y2};
    corners[2] = read_point(box, layout, 4), corners[3] = read_point(box, layout, 6);
  } else {
    corners[1] = {source.x2, source.y1}, corners[2] = {source.x2, source.y2}, corners[3] = {source.x1, source.y2};
  }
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
INLINE MovedBox move_box(const box_t* box, const BoxLayout& layout, const Matrix& matrix, const Target& target) {
  Point corners[4];
  const bool is_valid = move_corners(box, layout, matrix, corners);
  Point low = corners[0], high = corners[0];
#pragma unroll
  for (const Point& corner : corners)
    low = {fmin(low.x, corner.x), fmin(low.y, corner.y)}, high = {fmax(high.x, corner.x), fmax(high.y, corner.y)};
  if (target.clips) {
    const auto clipped = [&](Point point) -> Point {
      return {clamped<real>(point.x, 0, target.clip[1]), clamped<real>(point.y, 0, target.clip[0])};
    };
    low = clipped(low), high = clipped(high);
  }
  const Point first = chosen(target.format == CXCYWH, (low + high) * 0.5f, low);
  const Point second = chosen(target.format == XYXY, high, high - low);
  return {{first.x, first.y, second.x, second.y}, is_valid};
}

#elif WIDTH == 8
INLINE MovedBox move_box(const box_t* box, const BoxLayout& layout, const Matrix& matrix, const Target&) {
  Point at[4];
  const bool is_valid = move_corners(box, layout, matrix, at);
  return {{at[0].x, at[0].y, at[1].x, at[1].y, at[2].x, at[2].y, at[3].x, at[3].y}, is_valid};
}

#else
// The vector from a rectangle's first corner to its centre.
INLINE Point half_diagonal(Point size, Rotation<real> turn) { return rotate(size, turn) * 0.5f; }

INLINE MovedBox move_box(const box_t* box, const BoxLayout& layout, const Matrix& matrix, const Target& target) {
  const SizedBox source = read_sized(box, layout);
  Point origin = source.origin, size = source.size;
  real angle = source.degrees, divisor;
  const Rotation<real> turn = cos_sin(wrap_degrees(angle));
  if (!source.is_centred) origin = origin + half_diagonal(size, turn);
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
  if (target.format == XYWHR) origin = origin - half_diagonal(size, cos_sin(wrap_degrees(angle)));
  const bool are_finite = is_finite(origin.x) & is_finite(origin.y) & is_finite(size.x) & is_finite(size.y);
  return {{origin.x, origin.y, size.x, size.y, angle}, are_finite && spread < fabs(divisor) * 2};
}
#endif

// A thread owns one box. The batch has `count` boxes, `per_image` in each image.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
transform_boxes(const box_t* __restrict__ boxes, BoxLayout layout, int64 first, int64 count, int64 per_image,
                const real* __restrict__ table, Matrices matrices, const real* __restrict__ sizes, Target target,
                void* __restrict__ out) {
  const int64 index = first + int64(blockIdx.x) * THREADS + threadIdx.x;
  if (index >= count) return;
  const int64 image = index < per_image ? 0 : index / per_image;
  const box_t* box = boxes + image * layout.image_step + (index - image * per_image) * layout.box_step;
  if (sizes) target.clip[0] = sizes[image * target.clip_step], target.clip[1] = sizes[image * target.clip_step + 1];
  const MovedBox moved = move_box(box, layout, Matrix(matrices, table, image), target);
#pragma unroll
  for (int column = 0; column < WIDTH; ++column) {
    const real value = moved.is_valid ? moved.value[column] : real(not_a_number());
    if (target.is_widened) static_cast<real*>(out)[WIDTH * index + column] = value;
    else static_cast<box_t*>(out)[WIDTH * index + column] = narrow<box_t>(value);
  }
}

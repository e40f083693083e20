// Conversion between box formats. The one option is BOX, from axis_aligned.cuh.
#include "common/angles.cuh"
#include "boxes/per_box.cuh"

INLINE void convert_aligned(const box_t* box, const BoxLayout& layout, int target, box_t* out) {
  const Point first = read_point(box, layout, 0), second = read_point(box, layout, 2);
  const Box corners = read_box(box, layout);
  Point centre = first, size = second;
  if (layout.format == XYXY) centre = (first + second) * 0.5f, size = second - first;
  if (layout.format == XYWH) centre = first + second * 0.5f;
  write_point(out, chosen(target == CXCYWH, centre, {corners.x1, corners.y1}));
  write_point(out + 2, chosen(target == XYXY, {corners.x2, corners.y2}, size));
}

INLINE void convert_rotated(const box_t* box, const BoxLayout& layout, int target, box_t* out) {
  Point origin = read_point(box, layout, 0), size = read_point(box, layout, 2);
  Point along, across;  // the width and height edges, as vectors from the first corner
  real angle;
  if (layout.format == XYXYXYXY) {
    along = size - origin, across = read_point(box, layout, 4) - size;
    const bool is_mirrored = along.x * across.y < along.y * across.x;
    if (is_mirrored) origin = read_point(box, layout, 6), across = across * -1;
    size = {sqrt(along.x * along.x + along.y * along.y), sqrt(across.x * across.x + across.y * across.y)};
    // If the width is 0, the height edge gives the angle.
    angle = atan2(size.x > 0 ? 0 - along.y : across.x, size.x > 0 ? along.x : across.y) * real(180 / PI);
  } else {
    angle = widen(box[4 * layout.column_step]);
    const Rotation<real> turn = cos_sin(wrap_degrees(angle));
    along = Point{turn.cos, 0 - turn.sin} * size.x, across = Point{turn.sin, turn.cos} * size.y;
  }
  if (layout.format == CXCYWHR) origin = origin - (along + across) * 0.5f;
  if (target == CXCYWHR) origin = origin + (along + across) * 0.5f;

  write_point(out, origin);
  if (target == XYXYXYXY) {
    write_point(out + 2, origin + along);
    write_point(out + 4, origin + along + across);
    write_point(out + 6, origin + across);
  } else {
    write_point(out + 2, size);
    out[4] = narrow<box_t>(angle);
  }
}

// A thread owns one box at a time. `target` differs from layout.format, and both are axis-aligned or both rotated.
extern "C" __global__ void __launch_bounds__(THREADS)
box_convert(const box_t* __restrict__ boxes, BoxLayout layout, int64 count, box_t* __restrict__ out, int target) {
  for_each_box(boxes, layout, count, [&](const box_t* box, int64 index) {
    if (target < CXCYWHR) convert_aligned(box, layout, target, out + 4 * index);
    else convert_rotated(box, layout, target, out + (target == XYXYXYXY ? 8 : 5) * index);
  });
}

// A linear map of the two numbers that an axis-aligned box has for each axis.
struct AxisMap {
  real first_to_first, second_to_first, first_to_second, second_to_second;
};

// The gradient of an axis-aligned conversion. A thread owns one box at a time.
extern "C" __global__ void __launch_bounds__(THREADS)
map_axes(const box_t* __restrict__ rows, BoxLayout layout, int64 count, box_t* __restrict__ out, AxisMap weights) {
  // A weight of 0 must not turn an infinite gradient into NaN.
  const auto times = [](Point point, real weight) { return chosen(weight != 0, point * weight, {0, 0}); };
  for_each_box(rows, layout, count, [&](const box_t* row, int64 index) {
    const Point first = read_point(row, layout, 0), second = read_point(row, layout, 2);
    write_point(out + 4 * index, times(first, weights.first_to_first) + times(second, weights.second_to_first));
    write_point(out + 4 * index + 2, times(first, weights.first_to_second) + times(second, weights.second_to_second));
  });
}

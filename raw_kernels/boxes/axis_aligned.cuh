// Box formats, and axis-aligned geometry. cpu/axis_aligned.py rounds at the same steps.
//
// Options:
//   BOX  the boxes' storage type
#include "common/numbers.cuh"

using box_t = BOX;
using real = widened<box_t>;

#pragma import cuvision._ops.boxes.formats: XYXY, XYWH, CXCYWH, CXCYWHR, XYWHR, XYXYXYXY
#pragma import cuvision._ops.boxes.formats: IOU, IOS, IOA, GENERALIZED, DISTANCE, COMPLETE

// Steps in elements. An axis that the boxes lack has a step of 0.
struct BoxLayout {
  int64 image_step, box_step, column_step;
  int format;
};

struct Point {
  real x, y;
};
INLINE Point operator+(Point first, Point second) { return {first.x + second.x, first.y + second.y}; }
INLINE Point operator-(Point first, Point second) { return {first.x - second.x, first.y - second.y}; }
INLINE Point operator*(Point point, real scale) { return {point.x * scale, point.y * scale}; }

// The 2-D cross product. It is accurate even for nearly parallel vectors: fma recovers a product's rounding error.
INLINE real cross(Point first, Point second) {
  const real product = first.y * second.x;
  return fma(first.x, second.y, -product) + fma(-first.y, second.x, product);
}

// Columns `column` and `column + 1` of a box.
INLINE Point read_point(const box_t* box, const BoxLayout& layout, int column) {
  return {widen(box[column * layout.column_step]), widen(box[(column + 1) * layout.column_step])};
}

struct alignas(16) Box {
  real x1, y1, x2, y2;
  INLINE real area() const { return (x2 - x1) * (y2 - y1); }
};

INLINE Box read_box(const box_t* box, const BoxLayout& layout) {
  const Point first = read_point(box, layout, 0), second = read_point(box, layout, 2);
  Point low = first, high = second;
  if (layout.format == XYWH) high = first + second;
  if (layout.format == CXCYWH) low = first - second * 0.5f, high = first + second * 0.5f;
  return {low.x, low.y, high.x, high.y};
}

// The width and height of the intersection. At least one is negative if the boxes are apart.
INLINE Point intersection_sides(const Box& first, const Box& second) {
  return {fmin(first.x2, second.x2) - fmax(first.x1, second.x1), fmin(first.y2, second.y2) - fmax(first.y1, second.y1)};
}

INLINE real intersection(const Box& first, const Box& second) {
  const Point sides = intersection_sides(first, second);
  return at_least<real>(sides.x, 0) * at_least<real>(sides.y, 0);
}

INLINE real ratio_or_zero(real numerator, real denominator) { return denominator == 0 ? 0 : numerator / denominator; }

// The derivative of min(value, bound) in `value`. A tie counts half, as in torch's and JAX's autograd.
INLINE real share_below(real value, real bound) { return value < bound ? 1 : value == bound ? real(0.5) : 0; }

// The divisor of the metrics that do not divide by the union.
INLINE real single_area(real first_area, real second_area, int metric) {
  const bool is_first = metric == IOS ? first_area != first_area || first_area < second_area : metric == IOA;
  return is_first ? first_area : second_area;
}

INLINE real overlap_ratio(real inter, real first_area, real second_area, int metric) {
  const real union_area = first_area + second_area - inter;
  return ratio_or_zero(inter, metric == IOU ? union_area : single_area(first_area, second_area, metric));
}

// first < second in lexicographic order.
template <class T, int LENGTH> INLINE bool is_less_than(const T (&first)[LENGTH], const T (&second)[LENGTH]) {
  bool is_less = false;
#pragma unroll
  for (int at = LENGTH - 1; at >= 0; --at) is_less = (first[at] < second[at]) | ((first[at] == second[at]) & is_less);
  return is_less;
}

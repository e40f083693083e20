// One interface to boxes of any format. The twin of cpu/any_format.py.
//
// A Shape is a decoded box: a Box, a Rectangle, a Quad or a Gaussian. The empty Shape{} overlaps nothing.
//
// Options, in addition to BOX from axis_aligned.cuh:
//   WIDTH     how many numbers a box has: 4, 5 or 8
//   GAUSSIAN  whether the metric is ProbIoU
#include "boxes/gaussians.cuh"
#include "boxes/quads.cuh"

#if GAUSSIAN

using Shape = Gaussian;
constexpr int PAIRS_AT_ONCE = 1;

INLINE Shape read_shape(const box_t* box, const BoxLayout& layout) { return read_gaussian(box, layout); }
INLINE real overlap(const Shape& first, const Shape& second, int) { return probiou(first, second, 0); }
INLINE real overlap_if_above(const Shape& first, const Shape& second, int, real threshold) {
  return probiou(first, second, threshold);
}

#elif WIDTH == 4

using Shape = Box;
constexpr int PAIRS_AT_ONCE = 4;  // how far to unroll a loop over pairs

INLINE Shape read_shape(const box_t* box, const BoxLayout& layout) { return read_box(box, layout); }

INLINE real overlap(const Box& first, const Box& second, int metric) {
  return overlap_ratio(intersection(first, second), first.area(), second.area(), metric);
}

// The overlap, or 0 if a cheaper test shows that the overlap is not above `threshold`.
INLINE real overlap_if_above(const Box& first, const Box& second, int metric, real) {
  const Point sides = intersection_sides(first, second);
  if (!(sides.x > 0 && sides.y > 0)) return 0;  // most pairs stop here, before the division
  return overlap_ratio(sides.x * sides.y, first.area(), second.area(), metric);
}

#else

#if WIDTH == 5
using Shape = Rectangle;
INLINE Shape read_shape(const box_t* box, const BoxLayout& layout) { return read_rectangle(box, layout); }
#else
using Shape = Quad;
INLINE Shape read_shape(const box_t* box, const BoxLayout& layout) { return read_quad(box, layout); }
#endif
constexpr int PAIRS_AT_ONCE = 1;

INLINE real overlap_if_above(const Shape& first, const Shape& second, int metric, real threshold) {
  // The bounding boxes give an upper bound on the overlap. The 0.999 below leaves a margin for rounding.
  const Point sides = intersection_sides(first.bounds, second.bounds);
  const real max_inter = fmin(sides.x * sides.y, fmin(first.area, second.area));
  const real single = single_area(first.area, second.area, metric);
  const real denominator = metric == IOU ? first.area + second.area - max_inter : single;
  if (!((sides.x > 0) & (max_inter > denominator * threshold * real(0.999)))) return 0;

  // Work in the smaller box's frame. Break ties on the other fields, so the result is symmetric.
  const bool is_swapped = second.precedes(first), is_same = !(is_swapped | first.precedes(second));
  const Shape small = chosen(is_swapped, second, first), large = chosen(is_swapped, first, second);
  // Snap an intersection that is within rounding error of 0 or of the smaller box's area.
  const real noise = small.area * epsilon<real>() * 4, sum = intersection_area(small, large);
  const real inter = is_same || sum >= small.area - noise ? small.area : sum > noise ? sum : 0;
  return inter / (metric == IOU ? large.area + (small.area - inter) : single);
}

INLINE real overlap(const Shape& first, const Shape& second, int metric) {
  return overlap_if_above(first, second, metric, 0);
}

#endif

INLINE bool overlaps_above(const Shape& first, const Shape& second, int metric, real threshold) {
  return overlap_if_above(first, second, metric, threshold) > threshold;
}

// Boxes of any format. The twin of cuvision/_cpu/shapes.py. Shape{} overlaps nothing.
//
// Options, besides that of boxes.cuh:
//   WIDTH  the numbers in a box: 4, 5 or 8
#include "quads.cuh"
#include "rectangles.cuh"

#if WIDTH == 4

using Shape = Box;
constexpr int PAIRS_AT_ONCE = 4;  // how far to unroll a loop over pairs

INLINE Shape read_shape(const box_t* box, const BoxLayout& layout) { return read_box(box, layout); }

INLINE real overlap(const Box& first, const Box& second, int metric) {
  return overlap_ratio(intersection(first, second), first.area(), second.area(), metric);
}

// The overlap, or 0 if the boxes are seen sooner to have none above `threshold`.
INLINE real overlap_if_above(const Box& first, const Box& second, int metric, real) {
  const Point sides = shared_sides(first, second);
  if (!(sides.x > 0 && sides.y > 0)) return 0;  // most pairs, and it spares them the division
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
  const Point sides = shared_sides(first.hull, second.hull);
  const real most = fmin(sides.x * sides.y, fmin(first.area, second.area));
  const real whole = metric == IOS ? fmin(first.area, second.area) : first.area + second.area - most;
  if (!((sides.x > 0) & (most > whole * threshold * real(0.999)))) return 0;

  // Work in the frame of the smaller, and break ties so that the arguments' order never matters.
  const bool is_swapped = second.precedes(first), is_same = !(is_swapped | first.precedes(second));
  const Shape small = chosen(is_swapped, second, first), large = chosen(is_swapped, first, second);
  // Within rounding of none or all of the smaller box is none or all of it.
  const real noise = small.area * epsilon<real>() * 4, sum = shared_area(small, large);
  const real shared = is_same || sum >= small.area - noise ? small.area : sum > noise ? sum : 0;
  return shared / (metric == IOS ? small.area : large.area + (small.area - shared));
}

INLINE real overlap(const Shape& first, const Shape& second, int metric) {
  return overlap_if_above(first, second, metric, 0);
}

#endif

INLINE bool overlaps_above(const Shape& first, const Shape& second, int metric, real threshold) {
  return overlap_if_above(first, second, metric, threshold) > threshold;
}

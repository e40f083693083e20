// The gradient of an overlap in one of its two boxes, `own`. The twin of cpu/overlap_gradients.py.
//
// The intersection changes only where own's outline is inside the other box. So its derivative is the integral, over
// that part of the outline, of the speed at which the outline moves outwards. For each edge that takes only the length
// of its inside part, and for a rotation that part's midpoint. An edge that lies on one of the other's counts half,
// which makes the gradient of two equal boxes 0.
//
// With r = I / D, the derivative of an overlap is (dI - r dD) / D. ProbIoU's follows from gaussians.cuh:
//
//   d ProbIoU = BC / (2 H (1 + E)) ((Q - 1/2) dE - 3/4 dS), where S = 4/3 Q (1 + E) is GaussianPair::squared
#include "boxes/any_format.cuh"

// In own's frame: a move of the centre along the width and the height, the two sides, and a turn in radians.
struct Gradient {
  Point centre, size;
  real turn;
};
INLINE Gradient operator+(Gradient first, Gradient second) {
  return {first.centre + second.centre, first.size + second.size, first.turn + second.turn};
}
INLINE Gradient operator*(Gradient gradient, real scale) {
  return {gradient.centre * scale, gradient.size * scale, gradient.turn * scale};
}

#if GAUSSIAN

// Adds `weight` times the gradient to `sum`.
INLINE void add_gradient(Gradient& sum, real weight, const Gaussian& own, const Gaussian& other, int) {
  if (weight == 0 || own.scale == 0 || other.scale == 0) return;
  const GaussianPair pair(own, other);
  const real exponent = pair.exponent(), coefficient = exp(exponent) / pair.root(), hellinger = pair.hellinger();
  if (!(coefficient > 0)) return;
  const real factor = coefficient / (2 * hellinger * (1 + pair.mismatch));
  const real by_mismatch = (real(-0.5) - exponent) * factor, by_squared = real(-0.75) * factor;

  // The derivatives of E and S in log a1 and log b1 are even + odd and even - odd.
  const real a1 = own.half.x, b1 = own.half.y, a2 = other.half.x, b2 = other.half.y, scale = pair.scale;
  const real aligned = (a1 * b2 - a2 * b1) * scale, crossed = (a1 * a2 - b1 * b2) * scale;
  const Point one = pair.first_offset, two = pair.second_offset;
  const real even = (a1 * b1 - a2 * b2) * scale * ((a1 * b1 + a2 * b2) * scale * by_mismatch) -
                    squared_length(two) * by_squared;
  const real odd = (aligned * ((a1 * b2 + a2 * b1) * scale) * (pair.cos * pair.cos) +
                    crossed * ((a1 * a2 + b1 * b2) * scale) * (pair.sin * pair.sin)) * by_mismatch +
                   (one.y * one.y - one.x * one.x) * by_squared;
  const real turn = pair.cos * pair.sin * (crossed * crossed - aligned * aligned) * by_mismatch +
                    one.x * one.y * (a1 / b1 - b1 / a1) * by_squared;
  const Point pull = Point{one.x * (b1 * scale), one.y * (a1 * scale)} +
                     rotate({two.x * (b2 * scale), two.y * (a2 * scale)}, {pair.cos, -pair.sin});
  const Gradient gradient = {pull * (2 * by_squared), {(even + odd) / (2 * a1), (even - odd) / (2 * b1)}, 2 * turn};
  // This is NaN for equal boxes, and also where a term overflows: both get no gradient.
  const real total = (gradient.centre.x + gradient.centre.y) + (gradient.size.x + gradient.size.y) + gradient.turn;
  if (is_finite(total)) sum = sum + gradient * weight;
}

#else

// Of the intersection, from the lengths of own's four edges that are inside the other box.
INLINE Gradient from_edges(real left, real top, real right, real bottom, real turn) {
  return {{right - left, bottom - top}, {(right + left) * 0.5f, (bottom + top) * 0.5f}, turn};
}

#if WIDTH == 4

INLINE real area_of(const Box& box) { return box.area(); }
INLINE Point size_of(const Box& box) { return {box.x2 - box.x1, box.y2 - box.y1}; }

INLINE Gradient intersection_gradient(const Box& own, const Box& other) {
  const Point sides = intersection_sides(own, other);
  return from_edges(sides.y * share_below(other.x1, own.x1), sides.x * share_below(other.y1, own.y1),
                    sides.y * share_below(own.x2, other.x2), sides.x * share_below(own.y2, other.y2), 0);
}

#else

INLINE real area_of(const Rectangle& box) { return box.area; }
INLINE Point size_of(const Rectangle& box) { return box.half * 2; }

// The part of an edge that is inside the other box, as a range of the distance from the edge's midpoint.
struct Span {
  real low, high, share;

  // Keeps the part where |offset + slope * distance| <= half. `reciprocal` is 1 / slope.
  INLINE void clip(real offset, real reciprocal, real half) {
    if (!is_finite(reciprocal)) {
      share *= share_below(fabs(offset), half);
    } else {
      const real first = (-half - offset) * reciprocal, second = (half - offset) * reciprocal;
      low = fmax(low, fmin(first, second)), high = fmin(high, fmax(first, second));
    }
  }
  INLINE real length() const { return at_least<real>(high - low, 0) * share; }
  INLINE real moment() const { return high > low ? length() * ((low + high) * 0.5f) : 0; }
};

INLINE Gradient intersection_gradient(const Rectangle& own, const Rectangle& other) {
  // Work in the other box's frame, where that box is a pair of slabs.
  const Rotation<real> turn = cos_sin(own.angle, other.angle);
  const Point centre = centre_in(other, own, turn);
  const Point to_right = rotate({own.half.x, 0}, turn), to_bottom = rotate({0, own.half.y}, turn);
  const real secant = 1 / turn.cos, cosecant = 1 / turn.sin;
  const auto inside = [&](Point middle, real half_length, Point reciprocal) {
    Span span = {-half_length, half_length, 1};
    span.clip(middle.x, reciprocal.x, other.half.x);
    span.clip(middle.y, reciprocal.y, other.half.y);
    return span;
  };
  const Span left = inside(centre - to_right, own.half.y, {cosecant, secant});
  const Span right = inside(centre + to_right, own.half.y, {cosecant, secant});
  const Span top = inside(centre - to_bottom, own.half.x, {secant, -cosecant});
  const Span bottom = inside(centre + to_bottom, own.half.x, {secant, -cosecant});
  const real by_turn = (right.moment() - left.moment()) + (top.moment() - bottom.moment());
  return from_edges(left.length(), top.length(), right.length(), bottom.length(), by_turn);
}

#endif

// Adds `weight` times the gradient to `sum`.
INLINE void add_gradient(Gradient& sum, real weight, const Shape& own, const Shape& other, int metric) {
  const real ratio = weight == 0 ? 0 : overlap_if_above(own, other, metric, 0);
  if (!(ratio > 0)) return;
  // The union is (own + other) / (1 + ratio). `share` is how much own's area counts in the divisor.
  const real own_area = area_of(own), other_area = area_of(other), growth = metric == IOU ? 1 + ratio : 1;
  const real share = metric == IOS ? share_below(own_area, other_area) : metric == IOU || metric == IOA;
  const real scale = growth / (metric == IOU ? own_area + other_area : single_area(own_area, other_area, metric));
  if (!is_finite(own_area + other_area + scale)) return;
  Gradient gradient = intersection_gradient(own, other) * growth;
  gradient.size = gradient.size - Point{size_of(own).y, size_of(own).x} * (ratio * share);
  sum = sum + gradient * scale * weight;
}

#endif

// Writes the gradient of the numbers that the box's format stores.
INLINE void write_gradient(Gradient gradient, const Shape& own, int format, real* out) {
  Point move = gradient.centre, size = gradient.size;
  if (format == XYXY) move = gradient.centre * 0.5f - gradient.size;
  if (format != CXCYWH && format != CXCYWHR) size = size + gradient.centre * 0.5f;
#if WIDTH == 5
  move = rotate(move, own.turn);
  if (format == XYWHR) gradient.turn += gradient.centre.x * own.half.y - gradient.centre.y * own.half.x;
  out[4] = gradient.turn * real(PI / 180);
#endif
  out[0] = move.x, out[1] = move.y, out[2] = size.x, out[3] = size.y;
}

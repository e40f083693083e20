// Rotated rectangles. The twin of cuvision/_cpu/rectangles.py.
//
// In the smaller one's frame, clamp the larger one's outline to it. The clamped outline encloses
// just the intersection, so its area is a sum of four integrals. No step decides whether edges
// cross or coincide, so the result is continuous in the corners and needs no tolerance.
#include "angles.cuh"
#include "boxes.cuh"

struct Rectangle {
  Box hull;
  real area;
  Point origin, half;  // the format's own (x, y); half the width and half the height
  real angle;
  Turn<real> turn;
  Point to_centre;  // from the origin, along the width and across it

  INLINE bool precedes(const Rectangle& other) const {
    const real own[] = {area, origin.x, origin.y, half.x, half.y, angle};
    const real theirs[] = {other.area, other.origin.x, other.origin.y, other.half.x, other.half.y, other.angle};
    return is_before(own, theirs);
  }
};

// A vector in a turned box's own axes, in the axes around it.
INLINE Point turned(Point vector, Turn<real> turn) {
  return {vector.x * turn.cos + vector.y * turn.sin, vector.y * turn.cos - vector.x * turn.sin};
}

// An empty, inverted or non-finite one comes back as nothing.
INLINE Rectangle read_rectangle(const box_t* box, const BoxLayout& layout) {
  const Point origin = read_point(box, layout, 0), size = read_point(box, layout, 2), half = size * 0.5f;
  const real angle = within_a_turn<real>(widen(box[4 * layout.column_step])), area = size.x * size.y;
  const Turn<real> turn = cos_sin(angle);
  const Point to_centre = half * (layout.format == XYWHR), centre = origin + turned(to_centre, turn);
  // Rounding must not shrink the hull, even of a box that is finer than its coordinates.
  const real slack = (fabs(origin.x) + fabs(origin.y) + size.x + size.y) * epsilon<real>() * 2;
  const Point reach = {half.x * fabs(turn.cos) + half.y * fabs(turn.sin) + slack,
                       half.x * fabs(turn.sin) + half.y * fabs(turn.cos) + slack};
  if (!(size.x > 0 && area > 0 && is_finite(area + reach.x))) return {};
  const Point low = centre - reach, high = centre + reach;
  return {{low.x, low.y, high.x, high.y}, area, origin, half, angle, turn, to_centre};
}

INLINE real shared_area(const Rectangle& small, const Rectangle& large) {
  const Turn<real> turn = cos_sin(large.angle, small.angle);
  const Point centre = turned(large.origin - small.origin, {small.turn.cos, -small.turn.sin}) +
                       (turned(large.to_centre, turn) - small.to_centre);
  const auto within_width = [&](real x) { return clamped(x, -small.half.x, small.half.x); };
  const auto within_height = [&](real y) { return clamped(y, -small.half.y, small.half.y); };

  // Half of the edge in hand, and half of the next.
  Point ahead = Point{turn.cos, -turn.sin} * large.half.x, aside = Point{turn.sin, turn.cos} * large.half.y;
  const real slopes[] = {-turn.sin / turn.cos, turn.cos / turn.sin};
  real start = within_width(centre.x - (ahead.x + aside.x)), shared = 0;
#pragma unroll
  for (int edge = 0; edge < 4; ++edge) {
    const Point middle = centre - aside;
    const real end = within_width(centre.x + (ahead.x - aside.x));
    // An upright edge makes these NaN, which the clamps absorb: it has no width to count for.
    const real first = (start - middle.x) * slopes[edge % 2] + middle.y;
    const real last = (end - middle.x) * slopes[edge % 2] + middle.y;
    const real entry = within_height(first), exit = within_height(last);
    const real risen = clamped<real>((last - (entry + exit) * 0.5f) / (last - first), 0, 1);
    shared += (start - end) * (entry + (exit - entry) * risen);
    const Point behind = ahead * -1;
    ahead = aside, aside = behind, start = end;
  }
  return shared;
}

// Rotated rectangles. The twin of cpu/rotated.py.
//
// Work in the frame where the smaller rectangle is centred and upright, and clamp the larger rectangle's outline
// into it. The clamped outline encloses exactly the intersection, so the area is the sum of four integrals of y dx,
// one for each edge. No step decides whether edges cross or coincide, so the result is continuous in the corners
// and needs no tolerance.
#include "common/angles.cuh"
#include "boxes/axis_aligned.cuh"

struct Rectangle {
  Box bounds;
  real area;
  Point origin, half;  // (x, y) as the format stores it; half the width and half the height
  real angle;
  Rotation<real> turn;
  Point to_centre;  // the centre's offset from `origin`, along the width and the height

  INLINE bool precedes(const Rectangle& other) const {
    const real keys[] = {area, origin.x, origin.y, half.x, half.y, angle};
    const real other_keys[] = {other.area, other.origin.x, other.origin.y, other.half.x, other.half.y, other.angle};
    return is_less_than(keys, other_keys);
  }
};

// Rotates a vector from the frame of a box, whose rotation is `turn`, into the enclosing frame.
INLINE Point rotate(Point vector, Rotation<real> turn) {
  return {vector.x * turn.cos + vector.y * turn.sin, vector.y * turn.cos - vector.x * turn.sin};
}

// A box of any format but four corners.
struct SizedBox {
  Point origin, size;
  real degrees;
  bool is_centred;  // whether `origin` is the centre, and not the first corner
};

INLINE SizedBox read_sized(const box_t* box, const BoxLayout& layout) {
  const Point origin = read_point(box, layout, 0), second = read_point(box, layout, 2);
  const bool is_rotated = layout.format == CXCYWHR || layout.format == XYWHR;
  return {origin, chosen(layout.format == XYXY, second - origin, second),
          is_rotated ? widen(box[4 * layout.column_step]) : 0, layout.format == CXCYWH || layout.format == CXCYWHR};
}

// An empty, inverted or non-finite box becomes Rectangle{}.
INLINE Rectangle read_rectangle(const box_t* box, const BoxLayout& layout) {
  const SizedBox sized = read_sized(box, layout);
  const Point origin = sized.origin, size = sized.size, half = size * 0.5f;
  const real angle = wrap_degrees(sized.degrees), area = size.x * size.y;
  const Rotation<real> turn = cos_sin(angle);
  const Point to_centre = half * !sized.is_centred, centre = origin + rotate(to_centre, turn);
  // Pad the bounding box against rounding, even for a box smaller than its coordinates' ulp.
  const real slack = (fabs(origin.x) + fabs(origin.y) + size.x + size.y) * epsilon<real>() * 2;
  const Point radius = {half.x * fabs(turn.cos) + half.y * fabs(turn.sin) + slack,
                        half.x * fabs(turn.sin) + half.y * fabs(turn.cos) + slack};
  if (!(size.x > 0 && area > 0 && is_finite(area + radius.x))) return {};
  const Point low = centre - radius, high = centre + radius;
  return {{low.x, low.y, high.x, high.y}, area, origin, half, angle, turn, to_centre};
}

// The centre of `box`, in the frame where `frame` is centred and upright. `turn` is the box's rotation there.
INLINE Point centre_in(const Rectangle& frame, const Rectangle& box, Rotation<real> turn) {
  return rotate(box.origin - frame.origin, {frame.turn.cos, -frame.turn.sin}) +
         (rotate(box.to_centre, turn) - frame.to_centre);
}

INLINE real intersection_area(const Rectangle& small, const Rectangle& large) {
  const Rotation<real> turn = cos_sin(large.angle, small.angle);
  const Point centre = centre_in(small, large, turn);
  const auto within_width = [&](real x) { return clamped(x, -small.half.x, small.half.x); };
  const auto within_height = [&](real y) { return clamped(y, -small.half.y, small.half.y); };

  // Half of the current edge and half of the next edge, as vectors.
  Point half_edge = Point{turn.cos, -turn.sin} * large.half.x, half_next = Point{turn.sin, turn.cos} * large.half.y;
  const real slopes[] = {-turn.sin / turn.cos, turn.cos / turn.sin};
  real start = within_width(centre.x - (half_edge.x + half_next.x)), inter = 0;
#pragma unroll
  for (int edge = 0; edge < 4; ++edge) {
    const Point middle = centre - half_next;
    const real end = within_width(centre.x + (half_edge.x - half_next.x));
    // A vertical edge makes these NaN. The clamps absorb the NaN, and with no width the edge adds nothing.
    const real first = (start - middle.x) * slopes[edge % 2] + middle.y;
    const real last = (end - middle.x) * slopes[edge % 2] + middle.y;
    const real entry = within_height(first), exit = within_height(last);
    // The mean of the clamped y along the edge is a weighted mean of `entry` and `exit`.
    const real exit_weight = clamped<real>((last - (entry + exit) * 0.5f) / (last - first), 0, 1);
    inter += (start - end) * (entry + (exit - entry) * exit_weight);
    const Point half_opposite = half_edge * -1;
    half_edge = half_next, half_next = half_opposite, start = end;
  }
  return inter;
}

// Boxes as Gaussians, for ProbIoU. The twin of cpu/gaussians.py.
//
// ProbIoU is 1 - H, where H = sqrt(1 - BC) is the Hellinger distance and BC the Bhattacharyya coefficient. For half
// sides (a1, b1) and (a2, b2), an angle t between the boxes, and centres that are d apart:
//
//   BC = exp(-Q) / sqrt(1 + E)
//   E  = ((a1 b1 - a2 b2)^2 + (a1 b2 - a2 b1)^2 cos^2 t + (a1 a2 - b1 b2)^2 sin^2 t) / (4 a1 b1 a2 b2)
//   Q  = 3/4 (b1^2 u1^2 + a1^2 v1^2 + b2^2 u2^2 + a2^2 v2^2) / (4 a1 b1 a2 b2 (1 + E)), with d = (u, v) in each frame
//
// Both are sums of squares, so 1 - BC can be found with no cancellation, which the square root would magnify. Each
// term is divided before it is squared, so nothing depends on the boxes' scale.
#include "boxes/rotated.cuh"

#pragma import cuvision._ops.boxes.formats: MIN_PROBIOU

struct Gaussian {
  Point origin, to_centre, half;  // (x, y) as the format stores it, the centre's offset from that, and the half sides
  Rotation<real> turn;
  real scale;  // 1 / sqrt(area), or 0 for a box that is empty, inverted or not finite

  // The offset in this box's frame, with each part scaled by the other half side.
  INLINE Point scaled_offset(Point offset, real pair_scale) const {
    return {(offset.x * turn.cos - offset.y * turn.sin) * (half.y * pair_scale),
            (offset.x * turn.sin + offset.y * turn.cos) * (half.x * pair_scale)};
  }
};

INLINE Gaussian read_gaussian(const box_t* box, const BoxLayout& layout) {
  const Rectangle shape = read_rectangle(box, layout);
  const real scale = shape.area > 0 ? 1 / sqrt(shape.area) : 0;
  return {shape.origin, rotate(shape.to_centre, shape.turn), shape.half, shape.turn, scale};
}

INLINE real squared_length(Point vector) { return vector.x * vector.x + vector.y * vector.y; }

// The terms that ProbIoU and its gradient share.
struct GaussianPair {
  real scale, cos, sin;               // the angle is that between the boxes
  real mismatch;                      // E
  Point first_offset, second_offset;  // the scaled offset between the centres, in each frame
  real squared;                       // the sum of their squares

  INLINE GaussianPair(const Gaussian& first, const Gaussian& second) {
    const real a1 = first.half.x, b1 = first.half.y, a2 = second.half.x, b2 = second.half.y;
    scale = first.scale * second.scale * 2;
    cos = first.turn.cos * second.turn.cos + first.turn.sin * second.turn.sin;
    sin = first.turn.sin * second.turn.cos - first.turn.cos * second.turn.sin;
    const real by_area = (a1 * b1 - a2 * b2) * scale;
    const real aligned = (a1 * b2 - a2 * b1) * scale * cos, crossed = (a1 * a2 - b1 * b2) * scale * sin;
    mismatch = by_area * by_area + (aligned * aligned + crossed * crossed);

    const Point offset = first.origin - second.origin + (first.to_centre - second.to_centre);
    first_offset = first.scaled_offset(offset, scale), second_offset = second.scaled_offset(offset, scale);
    squared = squared_length(first_offset) + squared_length(second_offset);
  }

  INLINE real exponent() const { return squared * real(-0.75) / (1 + mismatch); }  // -Q
  INLINE real root() const { return sqrt(1 + mismatch); }
  INLINE real hellinger() const { return sqrt((mismatch / (root() + 1) - expm1(exponent())) / root()); }
};

// The ProbIoU, or 0 if a cheaper test shows that it is not above `threshold`.
INLINE real probiou(const Gaussian& first, const Gaussian& second, real threshold) {
  if (first.scale == 0 || second.scale == 0) return 0;
  const GaussianPair pair(first, second);
  // ProbIoU is at most BC, and that is below 1 / Q. Most pairs stop here, before any division or root.
  if (pair.squared * real(0.75) * threshold > 1 + pair.mismatch) return 0;
  return clamped<real>(exp(pair.exponent()) / (pair.root() + pair.root() * pair.hellinger()), real(MIN_PROBIOU), 1);
}

// The generalised, distance and complete IoU. The twin of cuvision/_cpu/penalised_iou.py.
#include "angles.cuh"
#include "boxes.cuh"

// Only inverted boxes come near this penalty, since their hull can be far smaller than they are.
constexpr real MOST_PENALTY = real(1e38);

// The angle of a box's diagonal from the vertical. Halved sides cannot overflow.
INLINE real slant_of(const Box& box) {
  const real width = box.x2 * 0.5f - box.x1 * 0.5f, height = box.y2 * 0.5f - box.y1 * 0.5f;
  return width == 0 ? 0 : atan(width / height);
}

// The IoU is shared / either, and the penalty is part / whole.
struct Terms {
  real shared, either, part, whole;
};

INLINE Terms terms_of(const Box& first, const Box& second, int metric, real eps) {
  const real shared = intersection(first, second), either = first.area() + second.area() - shared;
  const real width = at_least<real>(fmax(first.x2, second.x2) - fmin(first.x1, second.x1), 0);
  const real height = at_least<real>(fmax(first.y2, second.y2) - fmin(first.y1, second.y1), 0);
  if (metric == GENERALIZED) return {shared, either, width * height - either, width * height};
  // Differences first: they are exact for boxes near each other, however far from the origin.
  const real across = ((first.x1 - second.x1) + (first.x2 - second.x2)) * 0.5f;
  const real down = ((first.y1 - second.y1) + (first.y2 - second.y2)) * 0.5f;
  return {shared, either, across * across + down * down, width * width + height * height + eps};
}

// `slant`, the angle between the boxes' diagonals, counts for the complete IoU alone.
INLINE real less_penalty(const Box& first, const Box& second, real slant, int metric, real eps) {
  Terms terms = terms_of(first, second, metric, eps);
  if (!is_finite(terms.either + terms.part + terms.whole)) {
    // No ratio depends on the scale, and at this one no product of finite sides overflows.
    const real scale = real(sizeof(real) == 4 ? 0x1p-68 : 0x1p-516);
    const auto scaled = [scale](const Box& box) {
      return Box{box.x1 * scale, box.y1 * scale, box.x2 * scale, box.y2 * scale};
    };
    terms = terms_of(scaled(first), scaled(second), metric, eps * scale * scale);
    if (!is_finite(terms.either)) return not_a_number();  // one of the boxes is not finite
  }
  const real iou = ratio_or_zero(terms.shared, terms.either), penalty = ratio_or_zero(terms.part, terms.whole);
  const real result = iou - (fabs(penalty) > MOST_PENALTY ? (penalty > 0 ? MOST_PENALTY : -MOST_PENALTY) : penalty);
  if (metric != COMPLETE) return result;
  const real unlike = slant * slant * real(4 / (PI * PI));
  return result - ratio_or_zero(unlike, 1 - iou + unlike + eps) * unlike;
}

// The generalised, distance and complete IoU. The twin of cpu/penalised_iou.py.
#include "common/angles.cuh"
#include "boxes/axis_aligned.cuh"

// Only inverted boxes come near this limit: their enclosing box can be far smaller than they are.
constexpr real MAX_PENALTY = real(1e38);

// atan(width / height), or 0 if the width is 0. The sides are halved to avoid overflow.
INLINE real aspect_angle(const Box& box) {
  const real width = box.x2 * 0.5f - box.x1 * 0.5f, height = box.y2 * 0.5f - box.y1 * 0.5f;
  return width == 0 ? 0 : atan(width / height);
}

INLINE Box scaled(const Box& box, real scale) {
  return {box.x1 * scale, box.y1 * scale, box.x2 * scale, box.y2 * scale};
}

// The IoU is inter / union_area, and the penalty is numerator / denominator.
struct Terms {
  real inter, union_area, numerator, denominator;
};

INLINE Terms terms_of(const Box& first, const Box& second, int metric, real eps) {
  const real inter = intersection(first, second), union_area = first.area() + second.area() - inter;
  const real width = at_least<real>(fmax(first.x2, second.x2) - fmin(first.x1, second.x1), 0);
  const real height = at_least<real>(fmax(first.y2, second.y2) - fmin(first.y1, second.y1), 0);
  if (metric == GENERALIZED) return {inter, union_area, width * height - union_area, width * height};
  // Subtract before adding: the differences of nearby boxes are exact, even far from the origin.
  const real dx = ((first.x1 - second.x1) + (first.x2 - second.x2)) * 0.5f;
  const real dy = ((first.y1 - second.y1) + (first.y2 - second.y2)) * 0.5f;
  return {inter, union_area, dx * dx + dy * dy, width * width + height * height + eps};
}

// The IoU minus the metric's penalty. Only the complete IoU uses `angle_difference`, between the boxes' aspect angles.
INLINE real penalised_iou(const Box& first, const Box& second, real angle_difference, int metric, real eps) {
  Terms terms = terms_of(first, second, metric, eps);
  if (!is_finite(terms.union_area + terms.numerator + terms.denominator)) {
    // The ratios do not depend on scale, and at this scale no product of finite sides overflows.
    const real scale = real(sizeof(real) == 4 ? 0x1p-68 : 0x1p-516);
    terms = terms_of(scaled(first, scale), scaled(second, scale), metric, eps * scale * scale);
    if (!is_finite(terms.union_area)) return not_a_number();  // one of the boxes is not finite
  }
  const real iou = ratio_or_zero(terms.inter, terms.union_area);
  const real penalty = ratio_or_zero(terms.numerator, terms.denominator);
  const real result = iou - (fabs(penalty) > MAX_PENALTY ? (penalty > 0 ? MAX_PENALTY : -MAX_PENALTY) : penalty);
  if (metric != COMPLETE) return result;
  const real v = angle_difference * angle_difference * real(4 / (PI * PI));
  return result - ratio_or_zero(v, 1 - iou + v + eps) * v;
}

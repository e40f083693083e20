// The generalised, distance and complete IoU losses, and their gradients. The twin of cpu/iou_loss.py.
//
// With I the intersection, U the union, (w, h) the enclosing box's sides and d the offset between the centres:
//
//   loss = 1 - I / (U + eps) + penalty
//   penalty = (w h - U) / (w h + eps)        generalised
//             |d|^2 / (w^2 + h^2 + eps)      distance and complete
//
// The complete loss adds alpha v, where v is the squared difference of the aspect angles, in units of 90 degrees.
// The loss is first differentiated in the sides of the intersection, of the enclosing box and of each box. Each of
// those sides ends on an edge of one box, or on edges of both that coincide and get half each.
//
// The one option is BOX, from axis_aligned.cuh. It is the compute type: storage types are run-time arguments.
#include "boxes/penalised_iou.cuh"
#include "boxes/rows.cuh"
#include "losses/sums.cuh"

struct BoxLoss {
  int metric;
  real eps, aspect_eps, max_slope, scale;
};

INLINE Box read_edges(const void* __restrict__ boxes, const RowLayout& layout, int64 index) {
  const Row<real> row = read_row<real>(boxes, layout, 0, index);
  return {row.column[0], row.column[1], row.column[2], row.column[3]};
}

INLINE real reach(const Box& box) { return fmax(fmax(fabs(box.x1), fabs(box.y1)), fmax(fabs(box.x2), fabs(box.y2))); }
INLINE real reciprocal(real divisor) { return ratio_or_zero(1, divisor); }

// A pair's loss, and its derivatives. All but `by_angle` are for the boxes times `scale`.
struct LossTerms {
  real loss, scale;
  real spoilt;                // NaN if a box is not finite, and otherwise 0
  real by_area;               // of either box
  Point by_overlap, by_hull;  // in the sides of the intersection and of the enclosing box
  Point by_shift = {};        // in either edge of the first box, through its centre
  real by_angle = 0;          // in the first box's aspect angle

  INLINE LossTerms(const Box& first, const Box& second, const BoxLoss& rule) {
    // Shrink huge boxes, and eps with them, until no product of sides overflows.
    constexpr bool is_single = sizeof(real) == 4;
    const bool is_huge = fmax(reach(first), reach(second)) > real(is_single ? 0x1p60 : 0x1p500);
    scale = is_huge ? real(is_single ? 0x1p-68 : 0x1p-524) : 1;
    const Box a = scaled(first, scale), b = scaled(second, scale);
    const real eps = scale * rule.eps * scale;
    spoilt = ((a.x1 + a.y1) + (a.x2 + a.y2) + ((b.x1 + b.y1) + (b.x2 + b.y2))) * 0;

    Point sides = intersection_sides(a, b);
    if (!(sides.x > 0 && sides.y > 0)) sides = {0, 0};
    const real union_area = a.area() + b.area() - sides.x * sides.y;
    const real iou = ratio_or_zero(sides.x * sides.y, union_area + eps), per_union = reciprocal(union_area + eps);
    const Point hull = {fmax(a.x2, b.x2) - fmin(a.x1, b.x1), fmax(a.y2, b.y2) - fmin(a.y1, b.y1)};

    real penalty;
    by_area = iou * per_union;
    if (rule.metric == GENERALIZED) {
      const real hull_area = hull.x * hull.y, per_hull = reciprocal(hull_area + eps);
      penalty = ratio_or_zero(hull_area - union_area, hull_area + eps);
      by_hull = Point{hull.y, hull.x} * per_hull * ((union_area + eps) * per_hull);
      by_area -= per_hull;
    } else {
      const Point offset = Point{(a.x1 - b.x1) + (a.x2 - b.x2), (a.y1 - b.y1) + (a.y2 - b.y2)} * 0.5f;
      const real diagonal = hull.x * hull.x + hull.y * hull.y + eps, per_diagonal = reciprocal(diagonal);
      penalty = ratio_or_zero(offset.x * offset.x + offset.y * offset.y, diagonal);
      by_hull = hull * per_diagonal * penalty * -2, by_shift = offset * per_diagonal;
    }
    loss = 1 - iou + clamped(penalty, -MAX_PENALTY, MAX_PENALTY);
    if (rule.metric == COMPLETE) {
      const real angle = aspect_angle(first) - aspect_angle(second), v = angle * angle * real(4 / (PI * PI));
      const real alpha = ratio_or_zero(v, 1 - iou + v + rule.aspect_eps);
      loss += alpha * v, by_angle = alpha * angle * real(8 / (PI * PI));
    }
    loss += spoilt, by_overlap = Point{sides.y, sides.x} * (-per_union - by_area);
  }

  // The derivatives in own's four edges, times `weight`. `sign` is 1 for the first box, and -1 for the second.
  INLINE Box gradient(const Box& own, const Box& other, real sign, const BoxLoss& rule, real weight) const {
    const Point half = {own.x2 * 0.5f - own.x1 * 0.5f, own.y2 * 0.5f - own.y1 * 0.5f};
    const Point by_side = Point{half.y, half.x} * scale * 2 * by_area;
    Point by_aspect = {};
    if (rule.metric == COMPLETE) {
      // In units of the longer side, so that no square overflows or underflows.
      const real unit = reciprocal(fmax(fabs(half.x), fabs(half.y)));
      const Point sides = half * unit;
      const real turn = ratio_or_zero(by_angle * (0.5f * sign), sides.x * sides.x + sides.y * sides.y) * unit;
      by_aspect = Point{sides.y, -sides.x} * turn;
    }
    // The share of each edge in the intersection. The rest of it is in the enclosing box.
    const Point low = {share_below(other.x1, own.x1), share_below(other.y1, own.y1)};
    const Point high = {share_below(own.x2, other.x2), share_below(own.y2, other.y2)};
    const auto outwards = [&](Point share) {
      const auto mix = [](real inner, real outer, real part) {
        return part == 1 ? inner : part == 0 ? outer : inner * part + outer * part;
      };
      return Point{mix(by_overlap.x, by_hull.x, share.x), mix(by_overlap.y, by_hull.y, share.y)} + by_side;
    };
    const Point of_low = (by_shift * sign - outwards(low)) * scale - by_aspect;
    const Point of_high = (by_shift * sign + outwards(high)) * scale + by_aspect;
    const auto finished = [&](real slope) {
      return ((slope == slope ? clamped(slope, -rule.max_slope, rule.max_slope) : 0) + spoilt) * weight;
    };
    return {finished(of_low.x), finished(of_low.y), finished(of_high.x), finished(of_high.y)};
  }
};

// A thread owns one pair at a time. A block writes its losses, or else their sum to out[blockIdx.x].
extern "C" __global__ void __launch_bounds__(THREADS)
iou_loss(const void* __restrict__ first, RowLayout first_layout, const void* __restrict__ second,
         RowLayout second_layout, int64 count, BoxLoss rule, real* __restrict__ out, int is_summed) {
  real sum = 0;
#pragma unroll 1
  for (int64 pair = int64(blockIdx.x) * THREADS + threadIdx.x; pair < count; pair += int64(gridDim.x) * THREADS) {
    const LossTerms terms(read_edges(first, first_layout, pair), read_edges(second, second_layout, pair), rule);
    if (is_summed) sum += terms.loss * rule.scale;
    else out[pair] = terms.loss;
  }
  if (is_summed) store_block_sum(sum, out + blockIdx.x);
}

// A thread owns one pair at a time. Each result is null if it is not wanted, and its rows are aligned.
extern "C" __global__ void __launch_bounds__(THREADS)
iou_loss_backward(const real* __restrict__ grads, int64 grad_step, const void* __restrict__ first,
                  RowLayout first_layout, const void* __restrict__ second, RowLayout second_layout, int64 count,
                  BoxLoss rule, real* __restrict__ first_out, real* __restrict__ second_out) {
#pragma unroll 1
  for (int64 pair = int64(blockIdx.x) * THREADS + threadIdx.x; pair < count; pair += int64(gridDim.x) * THREADS) {
    const Box one = read_edges(first, first_layout, pair), two = read_edges(second, second_layout, pair);
    const real weight = grads[pair * grad_step] * rule.scale;
    const LossTerms terms(one, two, rule);
    if (first_out) reinterpret_cast<Box*>(first_out)[pair] = terms.gradient(one, two, 1, rule, weight);
    if (second_out) reinterpret_cast<Box*>(second_out)[pair] = terms.gradient(two, one, -1, rule, weight);
  }
}

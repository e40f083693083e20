// Matrices from points, in closed form. frames/cpu/fit_matrix.py does the same, and explains the formulas.
#include "common/storage.cuh"

#pragma import cuvision._ops.frames.fits: AFFINE, PERSPECTIVE, FLATNESS

constexpr int THREADS = 64;

struct Fit {
  int kind;
  double shift;
};

// [B, count, 2] points of any float type.
struct PointLayout {
  int64 set_step, point_step, axis_step;
  int count, storage;
};

struct Vector2 { double x, y; };
struct Moments { double xu, xv, yu, yv; };

// One set of points, read relative to their mean.
struct Centred {
  const void* values;
  PointLayout layout;
  int64 start;
  Vector2 mean = {0, 0};

  INLINE Centred(const void* values, const PointLayout& layout, int64 set)
      : values(values), layout(layout), start(set * layout.set_step) {
    mean = (*this)[0];  // sum the offsets from the first point, so that identical points have an exact mean
    Vector2 sum = {0, 0};
#pragma unroll 1
    for (int at = 0; at < layout.count; ++at) {
      const Vector2 point = (*this)[at];
      sum.x += point.x, sum.y += point.y;
    }
    mean.x += sum.x / layout.count, mean.y += sum.y / layout.count;
  }

  INLINE Vector2 operator[](int at) const {
    const int64 offset = start + at * layout.point_step;
    return {load_double(values, layout.storage, offset) - mean.x,
            load_double(values, layout.storage, offset + layout.axis_step) - mean.y};
  }

  // Twice a triangle's signed area.
  INLINE double area(int first, int second, int third) const {
    const Vector2 a = (*this)[first], b = (*this)[second], c = (*this)[third];
    return (b.x - a.x) * (c.y - a.y) - (b.y - a.y) * (c.x - a.x);
  }

  INLINE Moments moments_with(const Centred& other) const {
    Moments sums = {};
#pragma unroll 1
    for (int at = 0; at < layout.count; ++at) {
      const Vector2 p = (*this)[at], q = other[at];
      sums.xu += p.x * q.x, sums.xv += p.x * q.y, sums.yu += p.y * q.x, sums.yv += p.y * q.y;
    }
    return sums;
  }

  // Whether the points are not degenerate, given their moments with themselves.
  INLINE bool is_spread(const Moments& own, int kind) const {
    const double size = FLATNESS * (own.xu + own.yv);
    bool spread = own.xu + own.yv > 0 && (kind != AFFINE || own.xu * own.yv - own.xv * own.xv > size * size);
#pragma unroll 1
    for (int at = 0; at < 4 && kind == PERSPECTIVE; ++at) spread &= fabs(area(at, (at + 1) % 4, (at + 2) % 4)) > size;
    return spread;
  }
};

// A thread owns one matrix of the [count, 3, 3] result, whose matrices are `out_step` apart.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
fit_matrix(Fit fit, const void* __restrict__ sources, PointLayout source_layout, const void* __restrict__ targets,
           PointLayout target_layout, int64 count, double* __restrict__ out, int64 out_step) {
  const int64 number = int64(blockIdx.x) * THREADS + threadIdx.x;
  if (number >= count) return;
  const Centred source(sources, source_layout, number), target(targets, target_layout, number);
  const Moments own = source.moments_with(source);
  double m[3][3] = {};
  if (fit.kind == PERSPECTIVE) {
#pragma unroll 1
    for (int a = 0; a < 3; ++a) {
      const int second = (a + 1) % 3, third = (a + 2) % 3;
      const double gain = target.area(3, second, third) / source.area(3, second, third);
      const Vector2 b = source[second], c = source[third], q = target[a];
      const double line[3] = {b.y - c.y, c.x - b.x, b.x * c.y - c.x * b.y}, point[3] = {q.x, q.y, 1};
#pragma unroll
      for (int at = 0; at < 9; ++at) m[at / 3][at % 3] += gain * point[at / 3] * line[at % 3];
    }
  } else {
    const double xx = own.xu, xy = own.xv, yy = own.yv, determinant = xx * yy - xy * xy;
    const auto [xu, xv, yu, yv] = source.moments_with(target);
    m[2][2] = 1;
    if (fit.kind == AFFINE) {
      m[0][0] = (xu * yy - yu * xy) / determinant, m[0][1] = (yu * xx - xu * xy) / determinant;
      m[1][0] = (xv * yy - yv * xy) / determinant, m[1][1] = (yv * xx - xv * xy) / determinant;
    } else {
      m[0][0] = m[1][1] = (xu + yv) / (xx + yy);
      m[0][1] = (yu - xv) / (xx + yy), m[1][0] = (xv - yu) / (xx + yy);
    }
  }
  // The matrix was fitted to centred points, so undo the centring of both sets.
  double total = 0;
#pragma unroll
  for (int row = 0; row < 3; ++row)
    m[row][2] -= m[row][0] * (source.mean.x - fit.shift) + m[row][1] * (source.mean.y - fit.shift);
#pragma unroll
  for (int column = 0; column < 3; ++column) {
    m[0][column] += (target.mean.x - fit.shift) * m[2][column];
    m[1][column] += (target.mean.y - fit.shift) * m[2][column];
    total += m[0][column] + m[1][column] + m[2][column];
  }
  const bool is_valid =
      is_finite(total) && source.is_spread(own, fit.kind) && target.is_spread(target.moments_with(target), fit.kind);
  const double divisor = !is_valid ? not_a_number() : m[2][2] != 0 ? m[2][2] : 1;
#pragma unroll
  for (int at = 0; at < 9; ++at) out[number * out_step + at] = m[at / 3][at % 3] / divisor;
}

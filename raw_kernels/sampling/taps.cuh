// From a coordinate to weighted pixels (taps) along one axis. sampling/cpu/taps.py does the same arithmetic.
#include "common/images.cuh"

// A mode's value is its number of taps along each axis.
#pragma import cuvision._ops.sampling.modes: NEAREST, BILINEAR, BICUBIC, ZEROS, BORDER, REFLECTION

template <int COUNT> struct Taps {
  index_t offset[COUNT];
  real weight[COUNT];
  real slope[COUNT];  // the weight's derivative by position
  int inside[COUNT];
  real rate;  // the position's derivative by the coordinate
  real gate;  // multiplies the derivatives along every axis: NaN for a NaN position, 0 if wholly in the fill, else 1

  // Moves the next tap to index 0. Indexing the arrays by a loop variable would spill them to local memory.
  INLINE void rotate() {
    const Taps before = *this;
#pragma unroll
    for (int tap = 0; tap < COUNT; ++tap) {
      const int next = (tap + 1) % COUNT;
      offset[tap] = before.offset[next], inside[tap] = before.inside[next];
      weight[tap] = before.weight[next], slope[tap] = before.slope[next];
    }
  }

  // The total weight of the taps inside the image: exactly 1 if all are, and 0 if none is.
  INLINE real inside_weight() const {
    real outside = 0;
    int any_inside = 0;
#pragma unroll
    for (int tap = 0; tap < COUNT; ++tap) outside += inside[tap] ? 0 : weight[tap], any_inside |= inside[tap];
    return any_inside ? 1 - outside : 0;
  }
};

// The image's axes x, y and z, from the launch code. A position in pixels is (coordinate + shift) * scale + low.
struct Axes {
  index_t size[3], step[3];
  real scale[3];
  real shift, low;
  int padding, align_corners;
};

template <int AXIS> INLINE real position_on(real coordinate, const Axes& axes) {
  return (coordinate + axes.shift) * axes.scale[AXIS] + axes.low;
}

// An outside tap gets the offset of the nearest pixel, which is safe and cheap to load. The taps of a NaN position are
// marked as outside, and get NaN weights.
template <int COUNT, int AXIS> INLINE Taps<COUNT> place_taps(real coordinate, const Axes& axes) {
  const index_t size = axes.size[AXIS];
  const int padding = axes.padding;
  Taps<COUNT> taps;
  taps.rate = axes.scale[AXIS];
  real position = position_on<AXIS>(coordinate, axes);
  if (fabs(coordinate) == real(infinity())) position = coordinate;  // even where the scale is 0

  // Reflection is about two points `span` pixels apart.
  const bool reflects_taps = padding == REFLECTION && COUNT == BICUBIC;
  const index_t span = size - axes.align_corners, period = at_least<index_t>(2 * span, 1);
  real fraction = position - floor(position);
  if (reflects_taps) {
    // Bicubic taps are reflected one by one below, so only whole periods are removed here.
    position = floor(position);
    position -= floor(position / real(period)) * real(period);
  } else if (padding == REFLECTION) {
    const real mirror = axes.align_corners ? 0 : -0.5f;
    real distance = fabs(position - mirror);
    distance -= floor(distance / real(period)) * real(period);
    if ((position < mirror) != (real(period) - distance < distance)) taps.rate = -taps.rate;
    position = at_most(real(period) - distance, distance) + mirror;
  }
  // Past these bounds every tap is outside, even after float32 has rounded them.
  const bool may_leave = !reflects_taps && (padding == ZEROS || COUNT == BICUBIC);
  const real lowest = may_leave ? -3 : 0, highest = real(may_leave ? 2 * size + 2 : reflects_taps ? period : size - 1);
  if (!reflects_taps && !(position > lowest && position < highest)) taps.rate = 0;
  const bool is_nan = position != position;
  constexpr int REACH = COUNT / 2;
  const bool is_in_fill = padding == ZEROS && (position < -REACH || position > real(size - 1 + REACH));
  taps.gate = is_nan ? real(not_a_number()) : is_in_fill ? 0 : 1;
  position = fmin(fmax(position, lowest), highest);
  const real whole = COUNT == NEAREST ? rint(position) : floor(position);
  if (!reflects_taps) fraction = is_nan ? real(not_a_number()) : position - whole;
  const index_t first = index_t(whole) - (COUNT == BICUBIC);

#pragma unroll
  for (int tap = 0; tap < COUNT; ++tap) {
    index_t pixel = first + tap;
    if (reflects_taps) {
      if (pixel < 0) pixel += period;
      if (pixel >= period) pixel -= period;
      pixel = at_most(pixel, span + size - 1 - pixel);
    }
    const index_t nearest = clamped<index_t>(pixel, 0, size - 1);
    taps.offset[tap] = nearest * axes.step[AXIS];
    // With border or reflection padding, the first tap and all bicubic taps count as inside, and read the nearest
    // pixel. Without that rule, the first tap would be dropped where a float rounds the last pixel's index up.
    taps.inside[tap] = !is_nan & (pixel == nearest || (padding != ZEROS && (tap == 0 || COUNT == BICUBIC)));

    // The tap's distance from the position, minus 1 for the two outer bicubic taps.
    const real distance = 2 * tap < COUNT ? fraction : 1 - fraction, sign = 2 * tap < COUNT ? 1 : -1;
    constexpr real A = -0.75;
    if (COUNT != BICUBIC) {
      taps.weight[tap] = COUNT == NEAREST ? fraction * 0 + 1 : tap ? fraction : 1 - fraction;
      taps.slope[tap] = -sign;
    } else if (tap == 0 || tap == 3) {
      taps.weight[tap] = A * distance * (1 - distance) * (1 - distance);
      taps.slope[tap] = (1 - distance) * (1 - 3 * distance) * (sign * A);
    } else {
      taps.weight[tap] = ((A + 2) * distance - (A + 3)) * distance * distance + 1;
      taps.slope[tap] = (3 * (A + 2) * distance - 2 * (A + 3)) * distance * sign;
    }
  }
  return taps;
}

// Whether both bilinear taps are inside the image, so that padding plays no part. Always false with reflection padding,
// whose arithmetic can round even a position that is inside the image.
template <int AXIS> INLINE bool is_interior(real coordinate, const Axes& axes) {
  const real position = position_on<AXIS>(coordinate, axes);
  return (position >= 0) & (position < real(axes.size[AXIS] - 1)) & (axes.padding != REFLECTION);
}

// What place_taps gives for an interior coordinate, in a third of its instructions.
template <int AXIS> INLINE Taps<BILINEAR> place_interior_taps(real coordinate, const Axes& axes) {
  const real position = position_on<AXIS>(coordinate, axes), whole = floor(position), fraction = position - whole;
  const index_t offset = index_t(whole) * axes.step[AXIS];
  return {{offset, offset + axes.step[AXIS]}, {1 - fraction, fraction}, {-1, 1}, {1, 1}, axes.scale[AXIS], 1};
}

struct Point { real x, y, z; };

// All the taps of one location. An image is a volume with one tap along z.
template <int COUNT, int DIMENSIONS> struct Stencil {
  static constexpr int LAYERS = DIMENSIONS == 3 ? COUNT : 1;
  // The loads of all 16 bicubic taps at once would take up to 200 registers, or spill.
  static constexpr int COLUMNS_IN_FLIGHT = COUNT == BICUBIC ? 1 : COUNT;

  Taps<COUNT> columns, rows;
  Taps<LAYERS> layers = {{0}, {1}, {0}, {1}, 0, 1};

  INLINE Stencil(Point point, const Axes& axes)
      : columns(place_taps<COUNT, 0>(point.x, axes)), rows(place_taps<COUNT, 1>(point.y, axes)) {
    if constexpr (DIMENSIONS == 3) layers = place_taps<COUNT, 2>(point.z, axes);
  }

  INLINE Stencil(const Taps<COUNT>& columns, const Taps<COUNT>& rows) : columns(columns), rows(rows) {}

  // Calls visit(offset, is_inside) for each (z, x) column of taps. During the call, that column's taps are at index 0
  // of `layers` and `columns`.
  template <class Visit> INLINE void for_each_column(Visit visit) {
#pragma unroll 1
    for (int z = 0; z < LAYERS; ++z, layers.rotate())
#pragma unroll COLUMNS_IN_FLIGHT
      for (int x = 0; x < COUNT; ++x, columns.rotate())
        visit(layers.offset[0] + columns.offset[0], layers.inside[0] & columns.inside[0]);
  }

  INLINE real column_weight() const { return layers.weight[0] * columns.weight[0]; }
  INLINE real inside_weight() const { return columns.inside_weight() * rows.inside_weight() * layers.inside_weight(); }
};

// From a coordinate to weighted pixels along one axis. Its twin is cuvision/_cpu/taps.py.
#include "images.cuh"

enum Mode { NEAREST = 1, BILINEAR = 2, BICUBIC = 4 };  // the taps along each axis
enum Padding { ZEROS, BORDER, REFLECTION };

template <int COUNT> struct Taps {
  index_t offset[COUNT];
  real weight[COUNT];
  bool inside[COUNT];
};

// For a coordinate in [-1, 1], on an axis of `size` pixels that lie `step` apart.
template <int COUNT>
INLINE Taps<COUNT> place_taps(real coordinate, index_t size, index_t step, int padding, bool align_corners) {
  // -1 and 1 are `span` pixels apart, from `low` on, and reflection is about those two points.
  const index_t span = size - align_corners;
  const real low = align_corners ? real(0) : real(-0.5);
  real position = (coordinate + 1) * (real(span) / 2) + low;
  if (span == 0) position = is_finite(coordinate) ? real(0) : coordinate;
  const index_t period = at_least<index_t>(2 * span, 1);

  const bool reflects_taps = padding == REFLECTION && COUNT == BICUBIC;
  real fraction = position - floor(position);
  index_t lowest = 0, highest = size - 1;
  if (reflects_taps) {
    // Each tap is reflected on its own, so here whole periods are all that can come off.
    position = floor(position);
    position -= floor(position / real(period)) * real(period);
    highest = period;
  } else if (padding == REFLECTION) {
    real distance = fabs(position - low);
    distance -= floor(distance / real(period)) * real(period);
    position = at_most(real(period) - distance, distance) + low;
  } else if (padding == ZEROS || COUNT == BICUBIC) {
    lowest = -3, highest = size + 2;  // from here on, every tap is outside
  }
  const bool is_nan = position != position;
  position = clamped(position, real(lowest), real(highest));
  const real whole = COUNT == NEAREST ? rint(position) : floor(position);
  if (!reflects_taps) fraction = position - whole;
  const index_t first = at_most(index_t(whole), highest) - (COUNT == BICUBIC);

  Taps<COUNT> taps;
#pragma unroll
  for (int tap = 0; tap < COUNT; ++tap) {
    index_t pixel = first + tap;
    if (reflects_taps) {
      if (pixel < 0) pixel += period;
      if (pixel >= period) pixel -= period;
      pixel = at_most(pixel, span + size - 1 - pixel);
    }
    if (COUNT == BICUBIC && padding != ZEROS) pixel = clamped<index_t>(pixel, 0, size - 1);
    taps.inside[tap] = pixel >= 0 && pixel < size;
    taps.offset[tap] = taps.inside[tap] ? pixel * step : 0;

    // How far the tap is from the position; for the outer two of four, that less one.
    const real distance = 2 * tap < COUNT ? fraction : 1 - fraction;
    constexpr real A = -0.75;
    real weight = 1;
    if (COUNT == BILINEAR) weight = tap ? fraction : 1 - fraction;
    if (COUNT == BICUBIC)
      weight = tap == 0 || tap == 3 ? A * distance * (1 - distance) * (1 - distance)
                                    : ((A + 2) * distance - (A + 3)) * distance * distance + 1;
    taps.weight[tap] = is_nan ? real(not_a_number()) : weight;
  }
  return taps;
}

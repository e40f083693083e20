// From a coordinate to weighted pixels along one axis. Its twin is cuvision/_cpu/taps.py.
#include "images.cuh"

enum Mode { NEAREST = 1, BILINEAR = 2, BICUBIC = 4 };  // the taps along each axis
enum Padding { ZEROS, BORDER, REFLECTION };

template <int COUNT> struct Taps {
  index_t offset[COUNT];
  real weight[COUNT];
  int inside[COUNT];

  // Brings the next tap to the front. A loop that indexed the arrays would move them to memory.
  INLINE void rotate() {
    const Taps before = *this;
#pragma unroll
    for (int tap = 0; tap < COUNT; ++tap) {
      const int next = (tap + 1) % COUNT;
      offset[tap] = before.offset[next], weight[tap] = before.weight[next], inside[tap] = before.inside[next];
    }
  }
};

// What all threads share about an axis, worked out by the launch code.
struct SampledAxis {
  index_t size, step;
  real half_span, low;   // -1 is at pixel `low`, and 1 twice `half_span` further
  real lowest, highest;  // positions are clamped to these
  index_t period;        // of reflection, which is about the pixels at -1 and 1
  index_t mirror;        // a pixel past the end reflects to this less itself
};

// An outside tap gets the offset of the nearest pixel, which is safe and cheap to load.
template <int COUNT> INLINE Taps<COUNT> place_taps(real coordinate, const SampledAxis& axis, int padding) {
  real position = (coordinate + 1) * axis.half_span + axis.low;
  if (fabs(coordinate) == real(infinity())) position = coordinate;  // even where the span is 0

  const bool reflects_taps = padding == REFLECTION && COUNT == BICUBIC;
  const real period = real(axis.period);
  real fraction = position - floor(position);
  if (reflects_taps) {
    // Each tap is reflected on its own, so here whole periods are all that can come off.
    position = floor(position);
    position -= floor(position / period) * period;
  } else if (padding == REFLECTION) {
    real distance = fabs(position - axis.low);
    distance -= floor(distance / period) * period;
    position = at_most(period - distance, distance) + axis.low;
  }
  const bool is_nan = position != position;
  position = fmin(fmax(position, axis.lowest), axis.highest);
  const real whole = COUNT == NEAREST ? rint(position) : floor(position);
  if (!reflects_taps) fraction = position - whole;
  const index_t first = index_t(whole) - (COUNT == BICUBIC);

  Taps<COUNT> taps;
#pragma unroll
  for (int tap = 0; tap < COUNT; ++tap) {
    index_t pixel = first + tap;
    if (reflects_taps) {
      if (pixel < 0) pixel += axis.period;
      if (pixel >= axis.period) pixel -= axis.period;
      pixel = at_most(pixel, axis.mirror - pixel);
    }
    const index_t nearest = clamped<index_t>(pixel, 0, axis.size - 1);
    taps.offset[tap] = nearest * axis.step;
    // The other paddings put a first tap outside only where a float cannot hold the last pixel.
    taps.inside[tap] = pixel == nearest || (padding != ZEROS && (tap == 0 || COUNT == BICUBIC));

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

// Which pixels a pixel of the result reads along one axis, and with what weights. frames/cpu/windows.py does the same
// arithmetic. Positions are doubles, since a float is off by a thousandth of a pixel in a large photograph.
#include "common/images.cuh"

#pragma import cuvision._ops.frames.filters: NEAREST, BOX, TRIANGLE, SHARP_CUBIC, LANCZOS, MAX_STRETCH, EDGE_SLACK

constexpr int SHORT_WINDOW = 4;

struct Filter {
  int shape;
  double radius;
  int widens;
};

// The box's edges, the padding before the resized box, the resized length, and the image's length.
struct Axis {
  double low, high;
  int margin, outputs, length;
};

INLINE real cubic(real x, real a) {
  x = fmin(fabs(x), real(2));
  return x < 1 ? fma(fma(x, a + 2, -a - 3), x * x, real(1)) : (x - 1) * (x - 2) * (x - 2) * a;
}

// sinc(x) sinc(x / 3), up to a factor. With t = sin(pi x / 3), sin(pi x) is t (3 - 4 t t).
INLINE real lanczos(real x) {
  constexpr double PI = 3.141592653589793;
  const real square = x * x * real(PI * PI / 9);
  real sinc = 1;
#pragma unroll
  for (int n = sizeof(real) == 4 ? 8 : 13; n > 0; --n) sinc = fma(sinc * square, real(-1.0 / (2 * n * (2 * n + 1))), real(1));
  sinc *= sinc;
  return sinc * fma(sinc * square, real(-4), real(3));
}

struct Window {
  int first, count;   // a pixel that is to get the fill has no taps
  real origin, step;  // the first tap's position in the filter, and the step to the next
  real factor;        // normalises the weights

  INLINE real weight(int shape, int tap) const {
    const real x = fma(real(tap), step, origin);
    real value;
    if (shape == TRIANGLE) value = 1 - fabs(x);
    else if (shape == BOX) value = fmin(x, real(0.5)) - fmax(fma(real(tap - 1), step, origin), real(-0.5));
    else if (shape == LANCZOS) value = lanczos(x);
    else value = cubic(x, shape == SHARP_CUBIC ? real(-0.75) : real(-0.5));
    return count == 1 ? 1 : value * factor;
  }

  // SHARP_CUBIC replicates the edges: an edge's pixel also stands for the taps beyond it. Its windows are short.
  INLINE real weight_with_edges(int shape, int tap) const {
    real value = weight(shape, tap);
    if (shape != SHARP_CUBIC || count == 1 || count == 4) return value;
    const real x = real(tap) + origin;
#pragma unroll 1
    for (int beyond = 1; beyond < 3; ++beyond) {
      if (tap == 0) value += cubic(x - beyond, -0.75f) * factor;
      if (tap == count - 1) value += cubic(x + beyond, -0.75f) * factor;
    }
    return value;
  }
};

INLINE Window find_window(const Axis& axis, const Filter& filter, int64 pixel) {
  const double extent = axis.high - axis.low, index = double(pixel - axis.margin), scale = extent / axis.outputs;
  // Multiply before dividing, so that a representable centre is exact, as NEAREST needs.
  const double centre = (index * 2 + 1) * extent / (2.0 * axis.outputs) + axis.low;
  if (!(extent > 0 && index >= 0 && index < axis.outputs && centre >= 0 && centre < axis.length)) return {};
  const bool is_box = filter.shape == BOX;
  const double stretch = clamped(is_box || (filter.widens && scale > 1) ? scale : 1, 1 / MAX_STRETCH, MAX_STRETCH);
  // An unstretched filter centred on a pixel needs only that tap, which copies it exactly.
  if (filter.shape == NEAREST || (stretch == 1 && centre - floor(centre) == 0.5)) return {int(centre), 1, 0, 0, 1};

  const double support = filter.radius * stretch + (is_box ? 0.5 : 0), step = 1 / stretch;
  const double reach = support - (centre + (fabs(axis.low) + support)) * EDGE_SLACK;
  const double first = clamped(floor(centre - reach - 0.5) + 1, 0.0, floor(centre));
  const double count = fmax(fmin(ceil(centre + reach - 0.5), double(axis.length)) - first, 1.0);
  // A box filter is evaluated at the taps' right edges, and the others at their centres.
  Window window = {int(first), int(count), real((first + (is_box ? 1 : 0.5) - centre) * step), real(step), 1};
  double total = 0;
#pragma unroll 1
  for (int tap = 0; tap < window.count; ++tap) total += window.weight_with_edges(filter.shape, tap);
  window.factor = 1 / real(total);
  return window;
}

// The transforms of Winograd's F(4x4, 3x3), between channels-last images and [36, tiles, C] spectra.
// In each kernel a thread owns one channel of one tile, and keeps it in registers.
//
// Options are those of images.cuh, with DATA the compute type.
#include "items.cuh"

// As in cuvision/_core/winograd.py.
constexpr int TILE = 4, TAPS = 3, POINTS = 6;
constexpr real NEAR = 0.625, FAR = 1.5, NEAR2 = NEAR * NEAR, FAR2 = FAR * FAR;

template <int COUNT> struct Line { real at[COUNT]; };

// From a tile of the input: each point's row is the polynomial whose roots are the other points.
INLINE Line<POINTS> spectrum_of(const Line<POINTS>& line) {
  const real* d = line.at;
  const real near_even = fma(d[2], -FAR2, d[4]), near_odd = fma(d[1], -FAR2, d[3]);
  const real far_even = fma(d[2], -NEAR2, d[4]), far_odd = fma(d[1], -NEAR2, d[3]);
  return {{fma(fma(d[0], -FAR2, d[2]), -NEAR2, near_even), fma(near_odd, NEAR, near_even),
           fma(near_odd, -NEAR, near_even), fma(far_odd, FAR, far_even), fma(far_odd, -FAR, far_even),
           fma(near_odd, -NEAR2, fma(d[3], -FAR2, d[5]))}};
}

// From a tile of the result's gradient: the polynomial with these coefficients, at each point.
INLINE Line<POINTS> spectrum_of(const Line<TILE>& line) {
  const real* d = line.at;
  const real near_even = fma(d[2], NEAR2, d[0]), near_odd = fma(d[3], NEAR2, d[1]);
  const real far_even = fma(d[2], FAR2, d[0]), far_odd = fma(d[3], FAR2, d[1]);
  return {{d[0], fma(near_odd, NEAR, near_even), fma(near_odd, -NEAR, near_even),
           fma(far_odd, FAR, far_even), fma(far_odd, -FAR, far_even), d[3]}};
}

// From a filter's taps: that polynomial at each point, over the interpolation's denominator there.
INLINE Line<POINTS> spectrum_of(const Line<TAPS>& line) {
  constexpr real AT_ZERO = 1 / (NEAR2 * FAR2), AT_NEAR = 1 / (2 * NEAR2 * (NEAR2 - FAR2));
  constexpr real AT_FAR = 1 / (2 * FAR2 * (FAR2 - NEAR2));
  const real* g = line.at;
  const real near_even = fma(g[2], NEAR2, g[0]), far_even = fma(g[2], FAR2, g[0]);
  return {{g[0] * AT_ZERO, fma(g[1], NEAR, near_even) * AT_NEAR, fma(g[1], -NEAR, near_even) * AT_NEAR,
           fma(g[1], FAR, far_even) * AT_FAR, fma(g[1], -FAR, far_even) * AT_FAR, g[2]}};
}

// Result k is the sum of each value times its point to the power k.
INLINE Line<TILE> results_of(const Line<POINTS>& line) {
  const real* m = line.at;
  const real near_even = m[1] + m[2], near_odd = m[1] - m[2], far_even = m[3] + m[4], far_odd = m[3] - m[4];
  return {{m[0] + near_even + far_even, fma(near_odd, NEAR, far_odd * FAR), fma(near_even, NEAR2, far_even * FAR2),
           fma(near_odd, NEAR2 * NEAR, fma(far_odd, FAR2 * FAR, m[5]))}};
}

// Applies `transform` down the columns of read(row, column), then along the rows, for write(row, column, value).
template <int FROM, int TO, class Read, class Transform, class Write>
INLINE void transform_tile(Read read, Transform transform, Write write) {
  Line<FROM> halfway[TO];
#pragma unroll
  for (int column = 0; column < FROM; ++column) {
    Line<FROM> line;
#pragma unroll
    for (int row = 0; row < FROM; ++row) line.at[row] = read(row, column);
    const Line<TO> moved = transform(line);
#pragma unroll
    for (int row = 0; row < TO; ++row) halfway[row].at[column] = moved.at[row];
  }
#pragma unroll
  for (int row = 0; row < TO; ++row) {
    const Line<TO> moved = transform(halfway[row]);
#pragma unroll
    for (int column = 0; column < TO; ++column) write(row, column, moved.at[column]);
  }
}

template <int SIDE> INLINE void make_spectra(const real* __restrict__ input, const Images& images, int top, int left,
                                            const Items& items, real* __restrict__ spectra) {
  const Item item(items);
  if (!item.exists) return;
  const index_t image = item.image;
  const int channel = item.pack, row = item.row, column = item.column;
  real* target = spectra + item.number;
  transform_tile<SIDE, POINTS>(
      [&](int down, int across) {
        const int y = row * TILE - top + down, x = column * TILE - left + across;
        const int near_y = clamped(y, 0, images.height - 1), near_x = clamped(x, 0, images.width - 1);
        const real pixel = input[offset_in(images, image, channel, near_y, near_x)];
        return y == near_y && x == near_x ? pixel : real(0);
      },
      [](const Line<SIDE>& line) { return spectrum_of(line); },
      [&](int, int, real value) { *target = value, target += items.count; });
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
input_spectra(const real* __restrict__ input, Images images, int top, int left, Items items,
              real* __restrict__ spectra) {
  make_spectra<POINTS>(input, images, top, left, items, spectra);
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
gradient_spectra(const real* __restrict__ input, Images images, int top, int left, Items items,
                 real* __restrict__ spectra) {
  make_spectra<TILE>(input, images, top, left, items, spectra);
}

// From [O, I, 3, 3] filters of any float type, to [36, I, O]. Here a thread owns one filter.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
filter_spectra(const void* __restrict__ filters, Result steps, Items items, real* __restrict__ spectra) {
  const Item item(items);
  if (!item.exists) return;
  real* target = spectra + item.number;
  transform_tile<TAPS, POINTS>(
      [&](int down, int across) {
        return load_as<real>(filters, steps.storage, offset_in(steps, item.pack, item.image, down, across));
      },
      [](const Line<TAPS>& line) { return spectrum_of(line); },
      [&](int, int, real value) { *target = value, target += items.count; });
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
results(const real* __restrict__ spectra, Items items, real* __restrict__ output, Images images) {
  const Item item(items);
  if (!item.exists) return;
  const index_t image = item.image;
  const int channel = item.pack, row = item.row, column = item.column;
  const real* source = spectra + item.number;
  transform_tile<POINTS, TILE>(
      [&](int down, int across) { return source[(down * POINTS + across) * items.count]; },
      [](const Line<POINTS>& line) { return results_of(line); },
      [&](int down, int across, real value) {
        const int y = row * TILE + down, x = column * TILE + across;
        if (y < images.height && x < images.width) output[offset_in(images, image, channel, y, x)] = value;
      });
}

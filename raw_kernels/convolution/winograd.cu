// The transforms of Winograd's F(4x4, 3x3), between channels-last images and [36, tiles, C] transformed tiles.
// In each kernel a thread owns one channel of one tile, and keeps it in registers.
//
// Options are those of images.cuh, with DATA the compute type.
#include "common/thread_index.cuh"

#pragma import cuvision._ops.convolution.winograd_tables: TILE, POINTS, NEAR_POINT, FAR_POINT

constexpr int TAPS = 3;
constexpr real NEAR = NEAR_POINT, FAR = FAR_POINT, NEAR2 = NEAR * NEAR, FAR2 = FAR * FAR;

template <int COUNT> struct Line { real at[COUNT]; };

// The input transform B^T d. Each interpolation point's row of B^T is the polynomial whose roots are the other points.
INLINE Line<POINTS> transform_1d(const Line<POINTS>& line) {
  const real* d = line.at;
  const real near_even = fma(d[2], -FAR2, d[4]), near_odd = fma(d[1], -FAR2, d[3]);
  const real far_even = fma(d[2], -NEAR2, d[4]), far_odd = fma(d[1], -NEAR2, d[3]);
  return {{fma(fma(d[0], -FAR2, d[2]), -NEAR2, near_even), fma(near_odd, NEAR, near_even),
           fma(near_odd, -NEAR, near_even), fma(far_odd, FAR, far_even), fma(far_odd, -FAR, far_even),
           fma(near_odd, -NEAR2, fma(d[3], -FAR2, d[5]))}};
}

// The transform A d of the result's gradient: the polynomial with coefficients d, evaluated at each point.
INLINE Line<POINTS> transform_1d(const Line<TILE>& line) {
  const real* d = line.at;
  const real near_even = fma(d[2], NEAR2, d[0]), near_odd = fma(d[3], NEAR2, d[1]);
  const real far_even = fma(d[2], FAR2, d[0]), far_odd = fma(d[3], FAR2, d[1]);
  return {{d[0], fma(near_odd, NEAR, near_even), fma(near_odd, -NEAR, near_even),
           fma(far_odd, FAR, far_even), fma(far_odd, -FAR, far_even), d[3]}};
}

// The filter transform G g: the polynomial with coefficients g at each point, over that point's Lagrange denominator.
INLINE Line<POINTS> transform_1d(const Line<TAPS>& line) {
  constexpr real AT_ZERO = 1 / (NEAR2 * FAR2), AT_NEAR = 1 / (2 * NEAR2 * (NEAR2 - FAR2));
  constexpr real AT_FAR = 1 / (2 * FAR2 * (FAR2 - NEAR2));
  const real* g = line.at;
  const real near_even = fma(g[2], NEAR2, g[0]), far_even = fma(g[2], FAR2, g[0]);
  return {{g[0] * AT_ZERO, fma(g[1], NEAR, near_even) * AT_NEAR, fma(g[1], -NEAR, near_even) * AT_NEAR,
           fma(g[1], FAR, far_even) * AT_FAR, fma(g[1], -FAR, far_even) * AT_FAR, g[2]}};
}

// The output transform A^T m: result k is the sum of each product times its point to the power k.
INLINE Line<TILE> output_1d(const Line<POINTS>& line) {
  const real* m = line.at;
  const real near_even = m[1] + m[2], near_odd = m[1] - m[2], far_even = m[3] + m[4], far_odd = m[3] - m[4];
  return {{m[0] + near_even + far_even, fma(near_odd, NEAR, far_odd * FAR), fma(near_even, NEAR2, far_even * FAR2),
           fma(near_odd, NEAR2 * NEAR, fma(far_odd, FAR2 * FAR, m[5]))}};
}

// Gets a tile from read(row, column), applies the 1-D `transform` down its columns and then along its rows, and
// calls write(row, column, value) in row-major order.
template <int FROM, int TO, class Read, class Transform, class Write>
INLINE void transform_tile(Read read, Transform transform, Write write) {
  Line<FROM> halfway[TO];
#pragma unroll
  for (int column = 0; column < FROM; ++column) {
    Line<FROM> line;
#pragma unroll
    for (int row = 0; row < FROM; ++row) line.at[row] = read(row, column);
    const Line<TO> mapped = transform(line);
#pragma unroll
    for (int row = 0; row < TO; ++row) halfway[row].at[column] = mapped.at[row];
  }
#pragma unroll
  for (int row = 0; row < TO; ++row) {
    const Line<TO> mapped = transform(halfway[row]);
#pragma unroll
    for (int column = 0; column < TO; ++column) write(row, column, mapped.at[column]);
  }
}

// Transforms the thread's SIDE x SIDE tile. The first tile starts at (-top, -left), and pixels outside are zeros.
template <int SIDE>
INLINE void transform_images(const real* __restrict__ input, const Images& images, int top, int left,
                             const ThreadLayout& items, real* __restrict__ transformed) {
  const ThreadIndex item(items);
  if (!item.exists) return;
  const index_t image = item.image;
  const int channel = item.pack, row = item.row, column = item.column;
  real* target = transformed + item.number;
  transform_tile<SIDE, POINTS>(
      [&](int i, int j) {
        const int y = row * TILE - top + i, x = column * TILE - left + j;
        const int near_y = clamped(y, 0, images.height - 1), near_x = clamped(x, 0, images.width - 1);
        const real pixel = input[offset_in(images, image, channel, near_y, near_x)];
        return y == near_y && x == near_x ? pixel : real(0);
      },
      [](const Line<SIDE>& line) { return transform_1d(line); },
      [&](int, int, real value) { *target = value, target += items.count; });
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
transform_input(const real* __restrict__ input, Images images, int top, int left, ThreadLayout items,
                real* __restrict__ transformed) {
  transform_images<POINTS>(input, images, top, left, items, transformed);
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
transform_gradient(const real* __restrict__ input, Images images, int top, int left, ThreadLayout items,
                   real* __restrict__ transformed) {
  transform_images<TILE>(input, images, top, left, items, transformed);
}

// From [O, I, 3, 3] filters of any float type, to [36, I, O]. Here a thread owns one filter.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
transform_filters(const void* __restrict__ filters, ArrayLayout steps, ThreadLayout items,
                  real* __restrict__ transformed) {
  const ThreadIndex item(items);
  if (!item.exists) return;
  real* target = transformed + item.number;
  transform_tile<TAPS, POINTS>(
      [&](int i, int j) {
        return load_as<real>(filters, steps.storage, offset_in(steps, item.pack, item.image, i, j));
      },
      [](const Line<TAPS>& line) { return transform_1d(line); },
      [&](int, int, real value) { *target = value, target += items.count; });
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
transform_output(const real* __restrict__ transformed, ThreadLayout items, real* __restrict__ output, Images images) {
  const ThreadIndex item(items);
  if (!item.exists) return;
  const index_t image = item.image;
  const int channel = item.pack, row = item.row, column = item.column;
  const real* source = transformed + item.number;
  transform_tile<POINTS, TILE>(
      [&](int i, int j) { return source[(i * POINTS + j) * items.count]; },
      [](const Line<POINTS>& line) { return output_1d(line); },
      [&](int i, int j, real value) {
        const int y = row * TILE + i, x = column * TILE + j;
        if (y < images.height && x < images.width) output[offset_in(images, image, channel, y, x)] = value;
      });
}

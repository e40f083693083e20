// Small maps, stretched bilinearly over boxes and thresholded: paste_masks and prototype_masks. The twin of
// cpu/stretch_masks.py. The result must start as zeros.
//
// A mask's map is a weighted sum of its image's planes. With no coefficients there is one plane for each mask, which
// spans the box and has zeros around it. Otherwise a matrix places the planes, and their edges are replicated.
//
// Options:
//   PLANE  the planes' storage type
#include "common/block_size.cuh"
#include "common/storage.cuh"

using plane_t = PLANE;
using real = widened<plane_t>;

#include "common/matrices.cuh"

#pragma import cuvision._ops.masks.params: LARGEST_VALUE, STRAIGHT_TOLERANCE

constexpr int TILE_COLUMNS = 128;
constexpr int TILE_ROWS = 32;
constexpr int WINDOW = 32;  // the side of the part of a map that a tile may read

// [images, masks per image, columns], with steps in elements.
struct TableLayout {
  int64 image_step, mask_step, column_step;
  int storage;
};

struct StretchLayout {
  int64 image_step, plane_step, row_step, column_step;  // of the planes, in elements
  TableLayout coefficients, boxes;
  int per_image, planes, map_height, map_width, height, width;
  real stride;
};

// The result's pixels [first, end) along one axis, and where they sample the map.
struct Axis {
  int first, end, tile;
  real origin, scale, shift, lowest, highest;

  INLINE real position(int pixel) const { return clamped(fma(real(pixel) - origin, scale, shift), lowest, highest); }
};

// The first pixel that is not before `edge`, from 0 to `pixels`.
INLINE int pixel_from(real edge, int pixels) {
  return int(at_most<uint32>(uint32(clamped<real>(ceil(edge), 0, 0x1p31f)), pixels));
}

// `gain` and `offset` take the result's coordinates to the map's. They are ignored for a map that spans its box.
INLINE Axis make_axis(real low, real high, int pixels, int map_pixels, bool spans_box, real gain, real offset,
                      int longest_tile) {
  const real half = spans_box ? 0.5f : 0;
  Axis axis = {pixel_from(low - half, pixels), pixel_from(high - half, pixels), 0};
  axis.origin = spans_box ? low - 0.5f : -0.5f, axis.scale = spans_box ? map_pixels / (high - low) : gain;
  axis.shift = spans_box ? -0.5f : offset - 0.5f;
  axis.lowest = spans_box ? -1 : 0, axis.highest = spans_box ? map_pixels : map_pixels - 1;
  if (!(is_finite(low) && is_finite(high) && is_finite(axis.scale) && is_finite(axis.shift))) axis.end = 0;
  axis.tile = int(clamped<real>((WINDOW - 4) / fabs(axis.scale), 1, longest_tile));
  return axis;
}

// One mask's share of the arguments.
struct Mask {
  StretchLayout layout;
  const plane_t* planes;
  const void* coefficients;
  int64 first_coefficient;
  uint8* out;
  Axis across, down;

  // The map at (x, y), which is 0 beyond its edges.
  INLINE real value_at(int64 x, int64 y) const {
    if (x < 0 || x >= layout.map_width || y < 0 || y >= layout.map_height) return 0;
    const plane_t* pixel = planes + y * layout.row_step + x * layout.column_step;
    if (!coefficients) return widen(*pixel);
    return with_storage<real>(coefficients, layout.coefficients.storage, [&](const auto* weight) {
      weight += first_coefficient;
      real sum = 0;
#pragma unroll 8
      for (int plane = 0; plane < layout.planes; ++plane)
        sum = fma(widen(pixel[plane * layout.plane_step]), widen(weight[plane * layout.coefficients.column_step]), sum);
      return sum;
    });
  }
};

// The pixels of the map that a tile reads along one axis: `start`, and `last` more.
struct Span {
  real start;
  int last;

  // The scale may be negative, so either end of the tile may have the lowest position.
  INLINE Span(const Axis& axis, int first, int count) {
    const real one_end = axis.position(first), other_end = axis.position(first + count - 1);
    start = floor(fmin(one_end, other_end));
    last = int(at_most<real>(floor(fmax(one_end, other_end)) - start + 1, WINDOW - 1));
  }
};

// The two pixels of a span that a position lies between. They are the same if the second would have no weight.
struct Taps {
  int first, second;
  real weight;

  INLINE Taps(real position, const Span& span) : weight(position - floor(position)) {
    first = int(clamped<real>(floor(position) - span.start, 0, span.last - 1)), second = first + (weight > 0);
  }
  INLINE real blend(real at_first, real at_second) const { return fma(at_second - at_first, weight, at_first); }
};

// The block works out the window of the map that the tile reads, and then a thread owns one of the tile's columns.
INLINE void fill_tile(const Mask& mask, int left, int top, real threshold) {
  __shared__ real window[WINDOW][WINDOW + 1];
  const int columns = at_most(mask.across.end - left, mask.across.tile);
  const int rows = at_most(mask.down.end - top, mask.down.tile);
  const Span xs(mask.across, left, columns), ys(mask.down, top, rows);
#pragma unroll 1
  for (int x = threadIdx.x % WINDOW, y = threadIdx.x / WINDOW; x <= xs.last && y <= ys.last; y += THREADS / WINDOW) {
    // Given a NaN, at_most and at_least return their second argument, so NaN is kept.
    const real value = mask.value_at(int64(xs.start) + x, int64(ys.start) + y);
    window[y][x] = at_most(real(LARGEST_VALUE), at_least(-real(LARGEST_VALUE), value));
  }
  __syncthreads();

  const int column = threadIdx.x % TILE_COLUMNS;
  const Taps x(mask.across.position(left + at_most(column, columns - 1)), xs);
#pragma unroll 2
  for (int row = threadIdx.x / TILE_COLUMNS; column < columns && row < rows; row += THREADS / TILE_COLUMNS) {
    const Taps y(mask.down.position(top + row), ys);
    const real upper = x.blend(window[y.first][x.first], window[y.first][x.second]);
    const real lower = x.blend(window[y.second][x.first], window[y.second][x.second]);
    mask.out[int64(top + row) * mask.layout.width + left + column] = y.blend(upper, lower) > threshold;
  }
  __syncthreads();
}

// The blocks that share blockIdx.x own one mask, and take its box's tiles in turn.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
stretch_masks(const plane_t* planes, const void* coefficients, const void* boxes, StretchLayout layout,
              const real* table, Matrices matrices, real threshold, int64 first_mask, uint8* out) {
  __shared__ Mask mask;
  if (threadIdx.x == 0) {
    const int64 number = first_mask + blockIdx.x, image = number / layout.per_image;
    const auto row_of = [&](const TableLayout& rows) {
      return image * rows.image_step + (number - image * layout.per_image) * rows.mask_step;
    };
    const auto edge = [&](int column) {
      return load_as<real>(boxes, layout.boxes.storage, row_of(layout.boxes) + column * layout.boxes.column_step);
    };
    const Matrix matrix(matrices, table, image);
    const real* m = matrix.entry;
    const real tolerance = real(STRAIGHT_TOLERANCE), divisor = m[8] * layout.stride;
    const bool is_straight = fabs(m[1]) <= tolerance * fabs(m[0]) && fabs(m[3]) <= tolerance * fabs(m[4]) &&
                             fabs(m[6]) + fabs(m[7]) <= tolerance * fabs(m[8]);
    mask.layout = layout, mask.planes = planes + image * layout.image_step;
    mask.coefficients = coefficients, mask.first_coefficient = row_of(layout.coefficients);
    mask.out = out + number * layout.height * layout.width;
    mask.across = make_axis(edge(0), edge(2), is_straight ? layout.width : 0, layout.map_width, !coefficients,
                            m[0] / divisor, m[2] / divisor, TILE_COLUMNS);
    mask.down = make_axis(edge(1), edge(3), layout.height, layout.map_height, !coefficients, m[4] / divisor,
                          m[5] / divisor, TILE_ROWS);
  }
  __syncthreads();
  const Axis &across = mask.across, &down = mask.down;
#pragma unroll 1
  for (uint32 top = down.first + blockIdx.y * down.tile; top < uint32(down.end); top += gridDim.y * down.tile)
#pragma unroll 1
    for (uint32 left = across.first + blockIdx.z * across.tile; left < uint32(across.end);
         left += gridDim.z * across.tile)
      fill_tile(mask, left, top, threshold);
}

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

// `gain` and `offset` take the result's coordinates to the map's. They are ignored for a map that spans its box.
INLINE Axis make_axis(real low, real high, int pixels, int map_pixels, bool spans_box, real gain, real offset,
                      int longest_tile) {
  const real half = spans_box ? 0.5f : 0;
  const auto pixel_from = [&](real edge) { return int(at_most<int64>(int64(clamped<real>(ceil(edge - half), 0, 0x1p31f)), pixels)); };
  Axis axis = {pixel_from(low), pixel_from(high), 0, -0.5f, gain, offset - 0.5f, 0, real(map_pixels - 1)};
  if (spans_box) {
    axis.origin = low - 0.5f, axis.scale = map_pixels / (high - low), axis.shift = -0.5f;
    axis.lowest = -1, axis.highest = map_pixels;
  }
  if (!(is_finite(low) && is_finite(high) && is_finite(axis.scale) && is_finite(axis.shift))) axis.end = 0;
  axis.tile = int(clamped<real>((WINDOW - 4) / fabs(axis.scale), 1, longest_tile));
  return axis;
}

// The blocks that share blockIdx.x own one mask, and take its box's tiles in turn. A block works out the
// window of the map that a tile reads in shared memory, and then a thread owns one of the tile's columns.
extern "C" __global__ void __launch_bounds__(THREADS)
stretch_masks(const plane_t* __restrict__ planes, const void* __restrict__ coefficients, const void* __restrict__ boxes,
              StretchLayout stretch_parameter, const real* __restrict__ table, Matrices matrices, real threshold,
              int64 first_mask, uint8* __restrict__ out) {
  __shared__ real window[WINDOW][WINDOW + 1];
  __shared__ Axis axes[2];
  const StretchLayout& stretch = in_shared_on_amd(stretch_parameter);
  __syncthreads();
  const int64 mask = first_mask + blockIdx.x, image = mask / stretch.per_image, index = mask - image * stretch.per_image;
  const auto entry = [&](const void* array, const TableLayout& layout, int column) {
    const int64 at = image * layout.image_step + index * layout.mask_step + column * layout.column_step;
    return load_as<real>(array, layout.storage, at);
  };
  if (threadIdx.x == 0) {
    const Matrix matrix(matrices, table, image);
    const real* m = matrix.entry;
    const real tolerance = real(STRAIGHT_TOLERANCE), divisor = m[8] * stretch.stride;
    const bool is_straight = fabs(m[1]) <= tolerance * fabs(m[0]) && fabs(m[3]) <= tolerance * fabs(m[4]) &&
                             fabs(m[6]) + fabs(m[7]) <= tolerance * fabs(m[8]);
    axes[0] = make_axis(entry(boxes, stretch.boxes, 0), entry(boxes, stretch.boxes, 2), is_straight ? stretch.width : 0,
                        stretch.map_width, !coefficients, m[0] / divisor, m[2] / divisor, TILE_COLUMNS);
    axes[1] = make_axis(entry(boxes, stretch.boxes, 1), entry(boxes, stretch.boxes, 3), stretch.height,
                        stretch.map_height, !coefficients, m[4] / divisor, m[5] / divisor, TILE_ROWS);
  }
  __syncthreads();
  const Axis across = axes[0], down = axes[1];
  planes += image * stretch.image_step;
  out += mask * stretch.height * stretch.width;

#pragma unroll 1
  for (int64 top = down.first + int64(blockIdx.y) * down.tile; top < down.end; top += gridDim.y * down.tile) {
#pragma unroll 1
    for (int64 left = across.first + int64(blockIdx.z) * across.tile; left < across.end; left += gridDim.z * across.tile) {
      const int rows = int(at_most<int64>(down.end - top, down.tile));
      const int columns = int(at_most<int64>(across.end - left, across.tile));
      // The scale may be negative, so either end of the tile may have the lowest position.
      const real u0 = across.position(int(left)), u1 = across.position(int(left) + columns - 1);
      const real v0 = down.position(int(top)), v1 = down.position(int(top) + rows - 1);
      const real window_x = floor(fmin(u0, u1)), window_y = floor(fmin(v0, v1));
      const int last_column = int(at_most<real>(floor(fmax(u0, u1)) - window_x + 1, WINDOW - 1));
      const int last_row = int(at_most<real>(floor(fmax(v0, v1)) - window_y + 1, WINDOW - 1));
      const int column = threadIdx.x % WINDOW;
#pragma unroll 1
      for (int row = threadIdx.x / WINDOW; column <= last_column && row <= last_row; row += THREADS / WINDOW) {
        const int64 x = int64(window_x) + column, y = int64(window_y) + row;
        real value = 0;
        if (x >= 0 && x < stretch.map_width && y >= 0 && y < stretch.map_height) {
          const plane_t* pixel = planes + y * stretch.row_step + x * stretch.column_step;
          if (!coefficients) value = widen(*pixel);
#pragma unroll 4
          for (int plane = 0; coefficients && plane < stretch.planes; ++plane)
            value = fma(widen(pixel[plane * stretch.plane_step]), entry(coefficients, stretch.coefficients, plane), value);
        }
        // Given a NaN, at_most and at_least return their second argument, so NaN is kept.
        window[row][column] = at_most(real(LARGEST_VALUE), at_least(-real(LARGEST_VALUE), value));
      }
      __syncthreads();

      const int own = threadIdx.x % TILE_COLUMNS;
      const real u = across.position(int(left) + at_most(own, columns - 1)), x_weight = u - floor(u);
      const int x = int(clamped<real>(floor(u) - window_x, 0, last_column - 1)), next_x = x + (x_weight > 0);
#pragma unroll 2
      for (int row = threadIdx.x / TILE_COLUMNS; own < columns && row < rows; row += THREADS / TILE_COLUMNS) {
        const real v = down.position(int(top) + row), y_weight = v - floor(v);
        const int y = int(clamped<real>(floor(v) - window_y, 0, last_row - 1)), next_y = y + (y_weight > 0);
        const real upper = fma(window[y][next_x] - window[y][x], x_weight, window[y][x]);
        const real lower = fma(window[next_y][next_x] - window[next_y][x], x_weight, window[next_y][x]);
        out[(top + row) * stretch.width + left + own] = fma(lower - upper, y_weight, upper) > threshold;
      }
      __syncthreads();
    }
  }
}

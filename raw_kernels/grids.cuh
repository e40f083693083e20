// The locations of a result, in rows, and the grid that gives each its coordinates.
#include "blocks.cuh"
#include "results.cuh"
#include "taps.cuh"
#include "walk.cuh"

// Where rows follow one another in every array, the launch code joins them into one.
struct Locations {
  index_t count, columns;  // in an image, and in a row
  uint32 by_columns[2];    // for `divided`
};

struct Place {
  index_t row, column;

  INLINE Place(index_t location, const Locations& locations)
      : row(location < locations.columns ? 0 : divided(location, locations.columns, locations.by_columns)),
        column(location - row * locations.columns) {}

  template <class Steps> INLINE index_t offset_in(const Steps& array, index_t image) const {
    return image * array.image_step + row * array.row_step + column * array.column_step;
  }
};

// [N, rows, columns, 2 or 3].
struct Grid {
  index_t image_step, row_step, column_step, axis_step;
  int storage;
  int has_aligned_pairs;
};

template <class T> struct alignas(2 * sizeof(T)) Pair { T x, y; };

template <int DIMENSIONS, class T> INLINE Point read_point(const T* point, const Grid& grid) {
  if (DIMENSIONS == 2 && grid.has_aligned_pairs) {
    const Pair<T> pair = *reinterpret_cast<const Pair<T>*>(point);
    return {widen(pair.x), widen(pair.y), 0};
  }
  return {widen(point[0]), widen(point[grid.axis_step]), DIMENSIONS == 3 ? widen(point[2 * grid.axis_step]) : 0};
}

template <int DIMENSIONS> INLINE Point read_point(const void* __restrict__ points, const Grid& grid, index_t at) {
  return with_storage<real>(points, grid.storage,
                            [&](const auto* values) { return read_point<DIMENSIONS>(values + at, grid); });
}

// In these kernels blockDim.x adjacent threads, a power of two, share a location.
INLINE index_t own_location() { return index_t(blockIdx.x) * index_t(blockDim.y) + index_t(threadIdx.y); }

// The sum over those threads, if they are at most 32. All of a block's threads must call it.
INLINE real sum_over_lanes(real value) {
  for (int flip = blockDim.x / 2; flip; flip /= 2) value += swapped_in_32(value, flip);
  return value;
}

// The locations of a result, in rows, and the grid that gives each its coordinates.
#include "common/block_size.cuh"
#include "common/results.cuh"
#include "sampling/taps.cuh"
#include "common/fast_division.cuh"

// If the rows follow one another in memory in every array, the launch code joins them into one row.
struct Locations {
  index_t count, columns;  // in an image, and in a row
  uint32 by_columns[2];    // for `fast_divide`
};

// A result, or its gradient: its steps and its locations.
struct ResultLayout {
  ArrayLayout result;
  Locations locations;
};

// A location's row and column, from its index in the image.
struct RowColumn {
  index_t row, column;

  INLINE RowColumn(index_t location, const Locations& locations)
      : row(location < locations.columns ? 0 : fast_divide(location, locations.columns, locations.by_columns)),
        column(location - row * locations.columns) {}

  template <class Steps> INLINE index_t offset_in(const Steps& array, index_t image) const {
    return image * array.image_step + row * array.row_step + column * array.column_step;
  }
};

// The layout of an [N, rows, columns, 2 or 3] grid.
struct Grid {
  index_t image_step, row_step, column_step, axis_step;
  int storage;
  int has_aligned_pairs;  // whether one load can read a location's x and y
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

// The index of this thread's location. blockDim.x adjacent threads (lanes), a power of two, share a location.
INLINE index_t thread_location() { return index_t(blockIdx.x) * index_t(blockDim.y) + index_t(threadIdx.y); }

// The sum over a location's lanes, of which there must be at most 32. All of a block's threads must call it.
INLINE real sum_over_lanes(real value) {
  for (int flip = blockDim.x / 2; flip; flip /= 2) value += shuffle_xor(value, flip);
  return value;
}

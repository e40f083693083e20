// What the kernels of deformable attention share. In each, blockDim.x adjacent threads work on one head
// of one query, and divide its channels among them. blockIdx.z picks the image.
#include "sampling/grids.cuh"

#pragma import cuvision._ops.sampling.attention_params: MAX_LEVELS

struct Levels {
  int height[MAX_LEVELS], width[MAX_LEVELS];
  int count, points;
};

// The locations are [B, Q, heads * levels * points, 2], and the weights lack the last axis.
struct SampleLayout {
  Grid locations, weights;
  Levels levels;
};

// The layout of [B, S, heads, D], or of [B, Q, heads, D], where `pixel_step` is the step between queries.
struct HeadLayout {
  index_t image_step, pixel_step, head_step, channel_step;
  int storage;
};

struct QueryShape {
  index_t query_heads;  // an image's queries times its heads
  int heads, channels, first_image;
};

// The head and query that this thread owns. A thread past the end gets the last one, and `exists` is false.
struct QueryHead {
  index_t image, query, head;
  bool exists;

  INLINE explicit QueryHead(const QueryShape& shape)
      : image(shape.first_image + index_t(blockIdx.z)), exists(thread_location() < shape.query_heads) {
    const index_t number = at_most(thread_location(), shape.query_heads - 1);
    query = number / shape.heads, head = number - query * shape.heads;
  }

  INLINE index_t head_in(const HeadLayout& array) const { return image * array.image_step + head * array.head_step; }
  INLINE index_t query_in(const HeadLayout& array) const { return head_in(array) + query * array.pixel_step; }
};

// The four taps of a sample, row by row. A tap outside the level has the offset of the nearest pixel.
struct Sample {
  index_t offset[4];
  bool inside[4];
  real fraction_x, fraction_y;  // the position's distance from the first tap, or NaN
  real attention;
  int width, height;

  INLINE real weight(int tap) const {
    return (tap & 1 ? fraction_x : 1 - fraction_x) * (tap & 2 ? fraction_y : 1 - fraction_y);
  }
};

struct Samples {
  const void* __restrict__ locations;
  const void* __restrict__ weights;
  const SampleLayout& layout;

  // Calls visit(sample, number) for each sample of one head. `number` is the sample's index within the whole query.
  template <class Visit> INLINE void for_each(const QueryHead& item, index_t pixel_step, Visit visit) const {
    const auto& [grid, weight_grid, levels] = layout;
    const index_t first = item.image * grid.image_step + item.query * grid.row_step;
    const index_t first_weight = item.image * weight_grid.image_step + item.query * weight_grid.row_step;
    index_t number = item.head * levels.count * levels.points, start = 0;
#pragma unroll 1
    for (int level = 0; level < levels.count; ++level) {
      Sample sample;
      const int width = sample.width = levels.width[level], height = sample.height = levels.height[level];
#pragma unroll 1
      for (int point = 0; point < levels.points; ++point, ++number) {
        const Point at = read_point<2>(locations, grid, first + number * grid.column_step);
        sample.attention = load_as<real>(weights, weight_grid.storage, first_weight + number * weight_grid.column_step);
        const index_t left = split_position(at.x, width, sample.fraction_x);
        const index_t top = split_position(at.y, height, sample.fraction_y);
#pragma unroll
        for (int tap = 0; tap < 4; ++tap) {
          const index_t x = left + tap % 2, y = top + tap / 2;
          const index_t column = clamped<index_t>(x, 0, width - 1), row = clamped<index_t>(y, 0, height - 1);
          sample.offset[tap] = (start + row * width + column) * pixel_step;
          sample.inside[tap] = x == column && y == row;
        }
        visit(sample, number);
      }
      start += index_t(width) * height;
    }
  }

  // Returns the floor of a location's position in pixels, and sets its fraction. NaN gives a pixel outside the level.
  static INLINE index_t split_position(real location, int size, real& fraction) {
    const real position = fma(location, real(size), real(-0.5));
    const real bounded = fmin(fmax(position, real(-3)), real(size) * 2 + 2);
    fraction = position == position ? bounded - floor(bounded) : position;
    return index_t(floor(bounded));
  }
};

// What the kernels of deformable attention share. In each, a thread owns one head of one query,
// and blockDim.x threads share its channels. blockIdx.z picks the image.
#include "grids.cuh"

constexpr int MAX_LEVELS = 64;

struct Levels {
  int height[MAX_LEVELS], width[MAX_LEVELS];
  int count, points;
};

// [B, S, heads, D], or [B, Q, heads, D] with a query in the place of a pixel.
struct Heads {
  index_t image_step, pixel_step, head_step, channel_step;
  int storage;
};

struct Job {
  index_t items;  // an image's queries times its heads
  int heads, channels, first_image;
};

struct Item {
  index_t image, query, head;
  bool exists;

  INLINE explicit Item(const Job& job)
    : image(job.first_image + index_t(blockIdx.z)), exists(own_location() < job.items) {
    const index_t number = at_most(own_location(), job.items - 1);
    query = number / job.heads, head = number - query * job.heads;
  }

  INLINE index_t head_in(const Heads& array) const { return image * array.image_step + head * array.head_step; }
  INLINE index_t query_in(const Heads& array) const { return head_in(array) + query * array.pixel_step; }
};

// The four taps of a sample, row by row. Those outside have the offset of the nearest pixel.
struct Sample {
  index_t offset[4];
  bool inside[4];
  real across, down;  // from the first tap, or NaN
  real attention;
  int width, height;

  INLINE real weight(int tap) const { return (tap & 1 ? across : 1 - across) * (tap & 2 ? down : 1 - down); }
};

// The locations are [B, Q, heads * levels * points, 2], and the weights lack the last axis.
struct Samples {
  const void* __restrict__ locations;
  const Grid& grid;
  const void* __restrict__ weights;
  const Grid& weight_grid;
  const Levels& levels;

  // Calls visit(sample, number), where that counts the query's samples.
  template <class Visit> INLINE void for_each(const Item& item, index_t pixel_step, Visit visit) const {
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
        const index_t left = settle(at.x, width, sample.across), top = settle(at.y, height, sample.down);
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

  // The pixel before a location, which is outside for NaN, and the fraction past it.
  static INLINE index_t settle(real location, int size, real& fraction) {
    const real position = fma(location, real(size), real(-0.5));
    const real near = fmin(fmax(position, real(-3)), real(size) * 2 + 2);
    fraction = position == position ? near - floor(near) : position;
    return index_t(floor(near));
  }
};

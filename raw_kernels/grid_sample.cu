// 2-D grid sampling.
//
// Options, beside those of images.cuh:
//   TAPS  a Mode
//   GRID  the grid's storage type
#include "taps.cuh"

using grid_t = GRID;

// The loads of all 16 bicubic taps at once would take up to 200 registers, or spill.
constexpr int COLUMNS_IN_FLIGHT = TAPS == BICUBIC ? 1 : TAPS;

// [N, H, W, 2]. Where rows follow one another in memory, the launch code joins them into one.
struct Grid {
  index_t locations, columns;
  index_t image_step, row_step, column_step, axis_step;
  int has_aligned_pairs;
};

struct alignas(2 * sizeof(grid_t)) Point { grid_t x, y; };

// A thread owns one location: it places the taps once and runs packs of channels over them.
// Where channels are adjacent, blockDim.x threads share a location so that their loads coalesce.
// blockIdx.y splits the channels further, for small grids, and blockIdx.z picks the image.
extern "C" __global__ void __launch_bounds__(256, IS_WIDE ? 1 : VECTORED ? 2 : 4)
grid_sample(const data_t* __restrict__ input, Images images, const grid_t* __restrict__ points, Grid grid,
            SampledAxis down, SampledAxis across, int padding, int first_image, data_t* __restrict__ output,
            Planes planes) {
  const index_t location = index_t(blockIdx.x) * index_t(blockDim.y) + index_t(threadIdx.y);
  if (location >= grid.locations) return;
  const index_t image = first_image + index_t(blockIdx.z);

  const index_t row = location < grid.columns ? 0 : location / grid.columns;
  points += image * grid.image_step + row * grid.row_step + (location - row * grid.columns) * grid.column_step;
  const Point point =
      grid.has_aligned_pairs ? *reinterpret_cast<const Point*>(points) : Point{points[0], points[grid.axis_step]};
  const auto rows = place_taps<TAPS>(widen(point.y), down, padding);
  auto columns = place_taps<TAPS>(widen(point.x), across, padding);

  input += image * images.image_step;
  output += image * planes.image_step + location * planes.location_step;
  const index_t stride = index_t(gridDim.y * blockDim.x) * PACK;
#pragma unroll 1
  for (index_t channel = index_t(blockIdx.y * blockDim.x + threadIdx.x) * PACK; channel < images.channels;
       channel += stride) {
    const int remaining = images.channels - int(channel);
    const PackReader pixels(input + channel * images.channel_step, images.channel_step, remaining);
    Pack total = filled_pack(0);
#pragma unroll COLUMNS_IN_FLIGHT
    for (int x = 0; x < TAPS; ++x, columns.rotate()) {
      Pack sum = filled_pack(0);
#pragma unroll
      for (int y = 0; y < TAPS; ++y) {
        // An outside tap is a zero, not a pixel at weight zero: that pixel might be NaN.
        const Pack pixel = pixels.load(rows.offset[y] + columns.offset[0], rows.inside[y] & columns.inside[0]);
        add_weighted(sum, pixel, rows.weight[y]);
      }
      add_weighted(total, sum, columns.weight[0]);
    }
    store_pack(total, output + channel * planes.channel_step, planes.channel_step, remaining);
  }
}

// Sampling at the coordinates in a grid.
//
// Options, besides those of images.cuh:
//   TAPS  NEAREST, BILINEAR or BICUBIC
//   DIMS  2 or 3
#include "sampling/resampling.cuh"

// A thread owns one location of the image blockIdx.z. See sample_channels for how threads share its channels.
extern "C" __global__ void __launch_bounds__(THREADS, IS_WIDE ? 1 : VECTORED || DIMS == 3 ? 2 : 4)
grid_sample(const data_t* __restrict__ input, InputLayout layout, PixelTransform transform,
            const real* __restrict__ table, void* __restrict__ output, ResultLayout output_layout, int first_image,
            const void* __restrict__ points, Grid grid) {
  const auto& [result, locations] = output_layout;
  if (thread_location() >= locations.count) return;
  const RowColumn place(thread_location(), locations);
  const index_t image = first_image + index_t(blockIdx.z);
  const Point point = read_point<DIMS>(points, grid, place.offset_in(grid, image));
  resample<TAPS, DIMS>(input + image * layout.image_step, layout, point, transform, table, output,
                       place.offset_in(result, image), result);
}

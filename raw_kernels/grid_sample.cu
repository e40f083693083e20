// Sampling at the coordinates in a grid. blockIdx.z picks the image.
//
// Options, beside those of images.cuh:
//   TAPS  a Mode
//   DIMS  2 or 3
#include "resampling.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, IS_WIDE ? 1 : VECTORED || DIMS == 3 ? 2 : 4)
grid_sample(const data_t* __restrict__ input, Batch batch, Axes axes, Tones tones, const real* __restrict__ table,
            void* __restrict__ output, Result result, Locations locations, int first_image,
            const void* __restrict__ points, Grid grid) {
  if (own_location() >= locations.count) return;
  const Place place(own_location(), locations);
  const index_t image = first_image + index_t(blockIdx.z);
  const Point point = read_point<DIMS>(points, grid, place.offset_in(grid, image));
  resample<TAPS, DIMS>(input + image * batch.image_step, batch, point, axes, tones, table, output,
                       place.offset_in(result, image), result);
}

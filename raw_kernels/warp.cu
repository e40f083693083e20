// Sampling at the coordinates that a matrix gives. blockIdx.z picks the image.
//
// Options, beside those of images.cuh:
//   TAPS  a Mode
#include "resampling.cuh"
#include "matrices.cuh"

// On the horizon, this stands in for a divisor of 0, so that points there are far and not NaN.
constexpr real LEAST_DIVISOR = 0x1p-60f;

extern "C" __global__ void __launch_bounds__(THREADS, IS_WIDE ? 1 : VECTORED ? 2 : 4)
warp(const data_t* __restrict__ input, Batch batch, Axes axes, Tones tones, const real* __restrict__ table,
     void* __restrict__ output, Result result, Locations locations, int first_image,
     const real* __restrict__ matrix_table, Matrices matrices) {
  if (own_location() >= locations.count) return;
  const Place place(own_location(), locations);
  const index_t image = first_image + index_t(blockIdx.z);
  const Matrix matrix(matrices, matrix_table, image);
  const real x = real(place.column), y = real(place.row);
  Point point = {matrix.times(0, x, y, 1), matrix.times(1, x, y, 1), 0};
  real divisor = matrix.times(2, x, y, 1);
  if (divisor != 1) {
    if (divisor == 0) divisor = LEAST_DIVISOR;
    point.x /= divisor, point.y /= divisor;
  }
  resample<TAPS, 2>(input + image * batch.image_step, batch, point, axes, tones, table, output,
                    place.offset_in(result, image), result);
}

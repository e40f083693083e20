// Sampling at the coordinates that a matrix gives.
//
// Options, besides those of images.cuh:
//   TAPS  NEAREST, BILINEAR or BICUBIC
#include "sampling/projection.cuh"
#include "sampling/resampling.cuh"

// A thread owns one location of the image blockIdx.z. See sample_channels for how threads share its channels.
extern "C" __global__ void __launch_bounds__(THREADS, IS_WIDE ? 1 : VECTORED ? 2 : 4)
warp(const data_t* __restrict__ input, InputLayout layout, PixelTransform transform, const real* __restrict__ table,
     void* __restrict__ output, ResultLayout output_layout, int first_image, const real* __restrict__ matrix_table,
     Matrices matrices) {
  const auto& [result, locations] = output_layout;
  if (thread_location() >= locations.count) return;
  const RowColumn place(thread_location(), locations);
  const index_t image = first_image + index_t(blockIdx.z);
  const Point point = project(Matrix(matrices, matrix_table, image), place);
  resample<TAPS, 2>(input + image * layout.image_step, layout, point, transform, table, output,
                    place.offset_in(result, image), result);
}

// The gradient of grid_sample's input, as adds into zeroed sums.
//
// Options, beside those of grid_sample.cu, with DATA the compute type:
//   EXACT  1 for the deterministic sums of sums.cuh
#include "grids.cuh"
#include "sums.cuh"

// The gradient's axes beyond those that are sampled.
struct Target {
  index_t image_step, channel_step;
  int channels;
};

// A thread owns one location of the image blockIdx.z. blockDim.x threads share it and take adjacent
// channels, so that their adds coalesce where those are last. blockIdx.y splits the channels further.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
input_gradient(const void* __restrict__ grads, Result from, const void* __restrict__ points, Grid grid,
               Locations locations, int first_image, Axes axes, Target target, void* totals, uint32* peaks,
               Summing summing) {
  if (own_location() >= locations.count) return;
  const Place place(own_location(), locations);
  const index_t image = first_image + index_t(blockIdx.z), start = place.offset_in(from, image);
  Stencil<TAPS, DIMS> taps(read_point<DIMS>(points, grid, place.offset_in(grid, image)), axes);
  const Sums<EXACT> sums = {totals, peaks, summing};
  const index_t stride = index_t(gridDim.y * blockDim.x);
#pragma unroll 1
  for (index_t channel = index_t(blockIdx.y * blockDim.x + threadIdx.x); channel < target.channels; channel += stride) {
    const real grad = load_as<real>(grads, from.storage, start + channel * from.channel_step);
    const index_t plane = image * target.image_step + channel * target.channel_step;
    taps.for_each_column([&](index_t offset, int is_inside) {
      const real share = grad * taps.column_weight();
#pragma unroll
      for (int y = 0; y < TAPS; ++y)
        if (is_inside & taps.rows.inside[y])
          sums.add(plane + offset + taps.rows.offset[y], share * taps.rows.weight[y]);
    });
  }
}

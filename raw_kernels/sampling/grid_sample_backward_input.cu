// The gradient of grid_sample's input, by atomic adds into zeroed sums.
//
// Options, besides those of grid_sample.cu, where DATA is the compute type:
//   EXACT  1 for the deterministic sums of atomic_sums.cuh
#include "sampling/grids.cuh"
#include "common/atomic_sums.cuh"

struct GradientLayout {
  index_t image_step, channel_step;
  int channels;
  Axes axes;
};

// blockDim.x adjacent threads work on one location of the image blockIdx.z. They take adjacent
// channels, so that their adds coalesce in a channels-last gradient. blockIdx.y splits the channels further.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
input_gradient(const void* __restrict__ grads, ResultLayout grad_layout, const void* __restrict__ points, Grid grid,
               int first_image, GradientLayout target, void* totals, uint32* peaks, FixedPointPass summing) {
  const auto& [grad_steps, locations] = grad_layout;
  if (thread_location() >= locations.count) return;
  const RowColumn place(thread_location(), locations);
  const index_t image = first_image + index_t(blockIdx.z), start = place.offset_in(grad_steps, image);
  Stencil<TAPS, DIMS> taps(read_point<DIMS>(points, grid, place.offset_in(grid, image)), target.axes);
  const Sums<EXACT> sums = {totals, peaks, summing};
  const index_t stride = index_t(gridDim.y * blockDim.x);
#pragma unroll 1
  for (index_t channel = index_t(blockIdx.y * blockDim.x + threadIdx.x); channel < target.channels; channel += stride) {
    const real grad = load_as<real>(grads, grad_steps.storage, start + channel * grad_steps.channel_step);
    const index_t plane = image * target.image_step + channel * target.channel_step;
    taps.for_each_column([&](index_t offset, int is_inside) {
      const real column_grad = grad * taps.column_weight();
#pragma unroll
      for (int y = 0; y < TAPS; ++y)
        if (is_inside & taps.rows.inside[y])
          sums.add(plane + offset + taps.rows.offset[y], column_grad * taps.rows.weight[y]);
    });
  }
}

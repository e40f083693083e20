// The gradient of grid_sample's grid. The options are those of grid_sample.cu.
#include "resampling.cuh"

// A thread owns one location of the part blockIdx.z, which sums every `parts`-th of the images.
// blockDim.x threads share the location's packs of channels.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
grid_gradient(const data_t* __restrict__ input, Batch batch, Axes axes, Tones tones, const real* __restrict__ table,
              const void* __restrict__ grads, Result from, Locations locations, int first_part, int parts,
              int images, const void* __restrict__ points, Grid grid, real* __restrict__ gradient) {
  const Place place(at_most(own_location(), locations.count - 1), locations);
  const index_t own = first_part + index_t(blockIdx.z);
  Stencil<TAPS, DIMS> taps(read_point<DIMS>(points, grid, place.offset_in(grid, own)), axes);
  Point total = {};
#pragma unroll 1
  for (index_t image = own; image < images; image += parts)
#pragma unroll 1
    for (index_t channel = index_t(threadIdx.x) * PACK; channel < batch.channels;
        channel += index_t(blockDim.x) * PACK) {
      const int remaining = batch.channels - int(channel);
      const index_t at = place.offset_in(from, image) + channel * from.channel_step;
      const Pack grad = load_result(grads, at, from.channel_step, from.storage, remaining);
      const PackReader pixels(input + (image * batch.image_step + channel * batch.channel_step), batch.channel_step,
                              remaining);
      const real filled = dot(grad, tone_of<FILL>(tones, table, channel, batch.channels), remaining);
      Point own_total = {};
      taps.for_each_column([&](index_t offset, int is_inside) {
        real sum = 0, rise = 0;
#pragma unroll
        for (int y = 0; y < TAPS; ++y) {
          const real read = dot(grad, pixels.load(offset + taps.rows.offset[y]), remaining);
          const real product = is_inside & taps.rows.inside[y] ? read : filled;
          sum = fma(product, taps.rows.weight[y], sum), rise = fma(product, taps.rows.slope[y], rise);
        }
        own_total.x += sum * (taps.columns.slope[0] * taps.layers.weight[0]);
        own_total.y += rise * taps.column_weight();
        own_total.z += sum * (taps.columns.weight[0] * taps.layers.slope[0]);
      });
      total = {total.x + own_total.x, total.y + own_total.y, total.z + own_total.z};
    }
  total = {sum_over_lanes(total.x), sum_over_lanes(total.y), DIMS == 3 ? sum_over_lanes(total.z) : 0};
  if (threadIdx.x || own_location() >= locations.count) return;
  gradient += (int64(own) * locations.count + own_location()) * DIMS;
  // A slope that is 0 by the geometry stays 0, even under a NaN fill.
  const real gate = taps.columns.gate * taps.rows.gate * taps.layers.gate;
  const auto scaled = [&](real sum, real rate) { return rate * gate == 0 ? 0 : sum * (rate * gate); };
  gradient[0] = scaled(total.x, taps.columns.rate);
  gradient[1] = scaled(total.y, taps.rows.rate);
  if (DIMS == 3) gradient[2] = scaled(total.z, taps.layers.rate);
}

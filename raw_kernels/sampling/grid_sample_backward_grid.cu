// The gradient of grid_sample's grid. The options are those of grid_sample.cu.
#include "sampling/resampling.cuh"

// Part p of the gradient is the sum over images p, p + parts, and so on. If each image has its own grid, there is one
// part for each image.
struct BatchSplit {
  int first_part, parts, images;
};

// blockDim.x adjacent threads work on one location of the part blockIdx.z, and divide its packs of channels.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
grid_gradient(const data_t* __restrict__ input, InputLayout layout, PixelTransform transform,
              const real* __restrict__ table, const void* __restrict__ grads, ResultLayout grad_layout,
              BatchSplit split, const void* __restrict__ points, Grid grid, real* __restrict__ gradient) {
  const auto& [grad_steps, locations] = grad_layout;
  const RowColumn place(at_most(thread_location(), locations.count - 1), locations);
  const index_t part = split.first_part + index_t(blockIdx.z);
  Stencil<TAPS, DIMS> taps(read_point<DIMS>(points, grid, place.offset_in(grid, part)), layout.axes);
  Point total = {};
#pragma unroll 1
  for (index_t image = part; image < split.images; image += split.parts)
#pragma unroll 1
    for (index_t channel = index_t(threadIdx.x) * PACK; channel < layout.channels;
         channel += index_t(blockDim.x) * PACK) {
      const int remaining = layout.channels - int(channel);
      const index_t at = place.offset_in(grad_steps, image) + channel * grad_steps.channel_step;
      const Pack grad = load_result(grads, at, grad_steps.channel_step, grad_steps.storage, remaining);
      const PackReader pixels(input + (image * layout.image_step + channel * layout.channel_step), layout.channel_step,
                              remaining);
      const real fill_dot = dot(grad, transform_term<FILL>(transform, table, channel, layout.channels), remaining);
      Point pack_total = {};
      taps.for_each_column([&](index_t offset, int is_inside) {
        real sum = 0, slope_sum = 0;
#pragma unroll
        for (int y = 0; y < TAPS; ++y) {
          const real pixel_dot = dot(grad, pixels.load(offset + taps.rows.offset[y]), remaining);
          const real product = is_inside & taps.rows.inside[y] ? pixel_dot : fill_dot;
          sum = fma(product, taps.rows.weight[y], sum), slope_sum = fma(product, taps.rows.slope[y], slope_sum);
        }
        pack_total.x += sum * (taps.columns.slope[0] * taps.layers.weight[0]);
        pack_total.y += slope_sum * taps.column_weight();
        pack_total.z += sum * (taps.columns.weight[0] * taps.layers.slope[0]);
      });
      total = {total.x + pack_total.x, total.y + pack_total.y, total.z + pack_total.z};
    }
  total = {sum_over_lanes(total.x), sum_over_lanes(total.y), DIMS == 3 ? sum_over_lanes(total.z) : 0};
  if (threadIdx.x || thread_location() >= locations.count) return;
  gradient += (int64(part) * locations.count + thread_location()) * DIMS;
  // Where the rate or the gate is 0 the gradient is 0, even if a NaN fill made the sum NaN.
  const real gate = taps.columns.gate * taps.rows.gate * taps.layers.gate;
  const auto scaled = [&](real sum, real rate) { return rate * gate == 0 ? 0 : sum * (rate * gate); };
  gradient[0] = scaled(total.x, taps.columns.rate);
  gradient[1] = scaled(total.y, taps.rows.rate);
  if (DIMS == 3) gradient[2] = scaled(total.z, taps.layers.rate);
}

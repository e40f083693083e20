// The gradients of deformable attention's locations and weights, both contiguous. The options are
// those of images.cuh.
#include "sampling/attention.cuh"

// blockDim.x adjacent threads work on one head of one query, and divide its packs of channels among them.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
sample_gradients(const void* __restrict__ locations, const void* __restrict__ weights, SampleLayout layout,
                 QueryShape shape, const data_t* __restrict__ value, HeadLayout value_layout,
                 const void* __restrict__ grads, HeadLayout grad_layout, real* __restrict__ grad_locations,
                 real* __restrict__ grad_weights) {
  const Levels& levels = layout.levels;
  const QueryHead item(shape);
  const Samples samples = {locations, weights, layout};
  const index_t start = (item.image * shape.query_heads + item.query * shape.heads) * levels.count * levels.points;
  const auto grad_at = [&](index_t channel) {
    const index_t at = item.query_in(grad_layout) + channel * grad_layout.channel_step;
    return load_result(grads, at, grad_layout.channel_step, grad_layout.storage, shape.channels - int(channel));
  };
  // Every thread has at least one pack, and usually only one, so the first pack's gradient is loaded once.
  const index_t first_channel = index_t(threadIdx.x) * PACK;
  const Pack first_grad = grad_at(first_channel);
  samples.for_each(item, value_layout.pixel_step, [&](const Sample& sample, index_t number) {
    real dots[4] = {};
#pragma unroll 1
    for (index_t channel = first_channel; channel < shape.channels; channel += index_t(blockDim.x) * PACK) {
      const int remaining = shape.channels - int(channel);
      const PackReader pixels(value + (item.head_in(value_layout) + channel * value_layout.channel_step),
                              value_layout.channel_step, remaining);
      Pack grad = first_grad;
      if (channel != first_channel) grad = grad_at(channel);
#pragma unroll
      for (int tap = 0; tap < 4; ++tap)
        dots[tap] += dot(grad, pixels.load(sample.offset[tap], sample.inside[tap]), remaining);
    }
    const real left = 1 - sample.fraction_x, top = 1 - sample.fraction_y;
    const real upper = fma(dots[1], sample.fraction_x, dots[0] * left);
    const real lower = fma(dots[3], sample.fraction_x, dots[2] * left);
    const real sampled = sum_over_lanes(fma(lower, sample.fraction_y, upper * top));
    const real slope_x = sum_over_lanes(fma(dots[3] - dots[2], sample.fraction_y, (dots[1] - dots[0]) * top));
    const real slope_y = sum_over_lanes(lower - upper);
    const real weight = sample.attention + sampled * 0;  // propagates a NaN sample
    if (threadIdx.x || !item.exists) return;
    grad_weights[start + number] = sampled;
    reinterpret_cast<Pair<real>*>(grad_locations)[start + number] = {slope_x * real(sample.width) * weight,
                                                                     slope_y * real(sample.height) * weight};
  });
}

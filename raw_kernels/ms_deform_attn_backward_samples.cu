// The gradients of deformable attention's locations and weights, both contiguous. The options are
// those of images.cuh.
#include "attention.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, 1)
sample_gradients(const void* __restrict__ locations, Grid grid, const void* __restrict__ weights, Grid weight_grid,
                 Levels levels, Job job, const data_t* __restrict__ value, Heads heads, const void* __restrict__ grads,
                 Heads from, real* __restrict__ of_locations, real* __restrict__ of_weights) {
  const Item item(job);
  const Samples samples = {locations, grid, weights, weight_grid, levels};
  const index_t start = (item.image * job.items + item.query * job.heads) * levels.count * levels.points;
  const auto grad_at = [&](index_t channel) {
    const index_t at = item.query_in(from) + channel * from.channel_step;
    return load_result(grads, at, from.channel_step, from.storage, job.channels - int(channel));
  };
  // The launch code gives every thread a first pack, and usually that is all.
  const index_t first_channel = index_t(threadIdx.x) * PACK;
  const Pack first_grad = grad_at(first_channel);
  samples.for_each(item, heads.pixel_step, [&](const Sample& sample, index_t number) {
    real dots[4] = {};
#pragma unroll 1
    for (index_t channel = first_channel; channel < job.channels; channel += index_t(blockDim.x) * PACK) {
      const int remaining = job.channels - int(channel);
      const PackReader pixels(value + (item.head_in(heads) + channel * heads.channel_step),
          heads.channel_step, remaining);
      Pack grad = first_grad;
      if (channel != first_channel) grad = grad_at(channel);
#pragma unroll
      for (int tap = 0; tap < 4; ++tap)
        dots[tap] += dot(grad, pixels.load(sample.offset[tap], sample.inside[tap]), remaining);
    }
    const real left = 1 - sample.across, top = 1 - sample.down;
    const real upper = fma(dots[1], sample.across, dots[0] * left), lower = fma(dots[3], sample.across, dots[2] * left);
    const real sampled = sum_over_lanes(fma(lower, sample.down, upper * top));
    const real across = sum_over_lanes(fma(dots[3] - dots[2], sample.down, (dots[1] - dots[0]) * top));
    const real down = sum_over_lanes(lower - upper), weight = sample.attention + sampled * 0;
    if (threadIdx.x || !item.exists) return;
    of_weights[start + number] = sampled;
    reinterpret_cast<Pair<real>*>(of_locations)[start + number] = {across * real(sample.width) * weight,
                                                                   down * real(sample.height) * weight};
  });
}

// The gradient of deformable attention's value, by atomic adds into zeroed sums.
//
// Options, besides those of images.cuh, where DATA is the compute type:
//   EXACT  1 for the deterministic sums of atomic_sums.cuh
#include "sampling/attention.cuh"
#include "common/atomic_sums.cuh"

// blockDim.x adjacent threads work on one head of one query. They take adjacent channels, so that their adds coalesce.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
value_gradient(const void* __restrict__ locations, const void* __restrict__ weights, SampleLayout layout,
               QueryShape shape, const void* __restrict__ grads, HeadLayout grad_layout, HeadLayout target,
               void* totals, uint32* peaks, FixedPointPass summing) {
  const QueryHead item(shape);
  if (!item.exists) return;
  const Samples samples = {locations, weights, layout};
  const Sums<EXACT> sums = {totals, peaks, summing};
#pragma unroll 1
  for (index_t channel = threadIdx.x; channel < shape.channels; channel += index_t(blockDim.x)) {
    const index_t at = item.query_in(grad_layout) + channel * grad_layout.channel_step;
    const real grad = load_as<real>(grads, grad_layout.storage, at);
    const index_t start = item.head_in(target) + channel;
    samples.for_each(item, target.pixel_step, [&](const Sample& sample, index_t) {
#pragma unroll
      for (int tap = 0; tap < 4; ++tap)
        if (sample.inside[tap]) sums.add(start + sample.offset[tap], grad * sample.attention * sample.weight(tap));
    });
  }
}

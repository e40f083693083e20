// The gradient of deformable attention's value, as adds into zeroed sums.
//
// Options, beside those of images.cuh, with DATA the compute type:
//   EXACT  1 for the deterministic sums of sums.cuh
#include "attention.cuh"
#include "sums.cuh"

// Adjacent threads take adjacent channels, so that their adds coalesce.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
value_gradient(const void* __restrict__ locations, Grid grid, const void* __restrict__ weights, Grid weight_grid,
               Levels levels, Job job, const void* __restrict__ grads, Heads from, Heads target, void* totals,
               uint32* peaks, Summing summing) {
  const Item item(job);
  if (!item.exists) return;
  const Samples samples = {locations, grid, weights, weight_grid, levels};
  const Sums<EXACT> sums = {totals, peaks, summing};
#pragma unroll 1
  for (index_t channel = threadIdx.x; channel < job.channels; channel += index_t(blockDim.x)) {
    const real grad = load_as<real>(grads, from.storage, item.query_in(from) + channel * from.channel_step);
    const index_t start = item.head_in(target) + channel;
    samples.for_each(item, target.pixel_step, [&](const Sample& sample, index_t) {
#pragma unroll
      for (int tap = 0; tap < 4; ++tap)
        if (sample.inside[tap]) sums.add(start + sample.offset[tap], grad * sample.attention * sample.weight(tap));
    });
  }
}

// Deformable attention. The options are those of images.cuh.
#include "attention.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, IS_WIDE ? 1 : VECTORED ? 4 : 3)
ms_deform_attn(const void* __restrict__ locations, Grid grid, const void* __restrict__ weights, Grid weight_grid,
               Levels levels, Job job, const data_t* __restrict__ value, Heads heads, data_t* __restrict__ output) {
  const Item item(job);
  if (!item.exists) return;
  const Samples samples = {locations, grid, weights, weight_grid, levels};
  const index_t start = (item.image * job.items + own_location()) * job.channels;
  Result dense = {};
  dense.channel_step = 1, dense.has_packs = VECTORED;
#pragma unroll 1
  for (index_t channel = index_t(threadIdx.x) * PACK; channel < job.channels; channel += index_t(blockDim.x) * PACK) {
    const int remaining = job.channels - int(channel);
    const PackReader pixels(value + (item.head_in(heads) + channel * heads.channel_step),
        heads.channel_step, remaining);
    Pack total = filled_pack(0);
    samples.for_each(item, heads.pixel_step, [&](const Sample& sample, index_t) {
      Pack sum = filled_pack(0);
#pragma unroll
      for (int tap = 0; tap < 4; ++tap)
        add_weighted(sum, pixels.load(sample.offset[tap], sample.inside[tap]), sample.weight(tap));
      add_weighted(total, sum, sample.attention);
    });
    store_as<data_t>(total, output, start + channel, dense, remaining);
  }
}

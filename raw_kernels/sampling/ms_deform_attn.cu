// Deformable attention. The options are those of images.cuh.
#include "sampling/attention.cuh"

// blockDim.x adjacent threads work on one head of one query, and divide its packs of channels among them.
extern "C" __global__ void __launch_bounds__(THREADS, IS_WIDE ? 1 : VECTORED ? 4 : 3)
ms_deform_attn(const void* __restrict__ locations, const void* __restrict__ weights, SampleLayout layout,
               QueryShape shape, const data_t* __restrict__ value, HeadLayout value_layout,
               data_t* __restrict__ output) {
  const QueryHead item(shape);
  if (!item.exists) return;
  const Samples samples = {locations, weights, layout};
  const index_t start = (item.image * shape.query_heads + thread_location()) * shape.channels;
  ArrayLayout dense = {};
  dense.channel_step = 1, dense.has_packs = VECTORED;
#pragma unroll 1
  for (index_t channel = index_t(threadIdx.x) * PACK; channel < shape.channels;
       channel += index_t(blockDim.x) * PACK) {
    const int remaining = shape.channels - int(channel);
    const PackReader pixels(value + (item.head_in(value_layout) + channel * value_layout.channel_step),
                            value_layout.channel_step, remaining);
    Pack total = filled_pack(0);
    samples.for_each(item, value_layout.pixel_step, [&](const Sample& sample, index_t) {
      Pack sum = filled_pack(0);
#pragma unroll
      for (int tap = 0; tap < 4; ++tap)
        add_weighted(sum, pixels.load(sample.offset[tap], sample.inside[tap]), sample.weight(tap));
      add_weighted(total, sum, sample.attention);
    });
    store_as<data_t>(total, output, start + channel, dense, remaining);
  }
}

// Batch normalisation's work for each element, forward and backward.
//
// Options are those of channel_sums.cu.
#include "items.cuh"
#include "normalization.cuh"

// A thread owns a pack of channels of one pixel.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
batch_norm(const data_t* __restrict__ input, Images images, const data_t* __restrict__ grads, Images results,
           const real* __restrict__ table, index_t pitch, Items items, void* output, Result result) {
  const Item item(items);
  if (!item.exists) return;
  const index_t image = item.image;
  const int pack = item.pack, row = item.row, column = item.column;
  const int channel = pack * PACK, remaining = images.channels - channel;
  const auto coefficient = [&](Coefficient name) { return load_pack(table + name * pitch + channel); };
  const Pack centre = coefficient(CENTRE), scale = coefficient(SCALE), shift = coefficient(SHIFT);
  Pack values = PackReader(input, images.channel_step, remaining).load(offset_in(images, image, channel, row, column));
#pragma unroll
  for (int c = 0; c < PACK; ++c)
    values.channel[c] = fma(values.channel[c] - centre.channel[c], scale.channel[c], shift.channel[c]);
  if constexpr (WITH_GRADS) {
    const Pack grad =
        PackReader(grads, results.channel_step, remaining).load(offset_in(results, image, channel, row, column));
    const Pack grad_scale = coefficient(GRAD_SCALE);
#pragma unroll
    for (int c = 0; c < PACK; ++c) values.channel[c] = fma(grad.channel[c], grad_scale.channel[c], values.channel[c]);
  }
  store_result(values, output, offset_in(result, image, channel, row, column), result, remaining);
}

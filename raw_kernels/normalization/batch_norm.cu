// Batch normalisation's work for each element, forward and backward.
//
// Options, in addition to those of images.cuh:
//   WITH_GRADS  1 to add grads * GRAD_SCALE
#include "common/thread_index.cuh"
#include "normalization/normalization.cuh"

constexpr int PIXELS = 4;  // per thread; they share its index arithmetic and its coefficients

// A thread owns a pack of channels at a few pixels of a row, which are `items.columns` apart.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
batch_norm(const data_t* __restrict__ input, Images images, const data_t* __restrict__ grads, Images results,
           const real* __restrict__ table, index_t pitch, ThreadLayout items, void* output, ArrayLayout result) {
  const ThreadIndex item(items);
  if (!item.exists) return;
  const int channel = item.pack * PACK, remaining = images.channels - channel;
  const auto coefficient = [&](int row) { return load_pack(table + row * pitch + channel); };
  const auto row_in = [&](const auto& array) { return offset_in(array, item.image, channel, item.row, 0); };
  const PackReader pixels(input + row_in(images), images.channel_step, remaining);
  const PackReader gradients(grads + row_in(results), results.channel_step, remaining);

  // All the loads come before any store, so that they are in flight together.
  Pack values[PIXELS];
  const Pack centre = coefficient(CENTRE), scale = coefficient(SCALE), shift = coefficient(SHIFT);
  const Pack grad_scale = WITH_GRADS ? coefficient(GRAD_SCALE) : scale;
#pragma unroll
  for (int pixel = 0; pixel < PIXELS; ++pixel) {
    const index_t column = at_most<index_t>(item.column + index_t(pixel) * items.columns, images.width - 1);
    const Pack value = pixels.load(column * images.column_step);
    const Pack grad = WITH_GRADS ? gradients.load(column * results.column_step) : value;
#pragma unroll
    for (int c = 0; c < PACK; ++c) {
      const real normal = fma(value.channel[c] - centre.channel[c], scale.channel[c], shift.channel[c]);
      values[pixel].channel[c] = WITH_GRADS ? fma(grad.channel[c], grad_scale.channel[c], normal) : normal;
    }
  }
  with_float_type(result.storage, [&](auto stored) {
#pragma unroll
    for (int pixel = 0; pixel < PIXELS; ++pixel) {
      const index_t column = item.column + index_t(pixel) * items.columns;
      if (column < images.width)
        store_as<decltype(stored)>(values[pixel], output, row_in(result) + column * result.column_step, result,
                                   remaining);
    }
  });
}

// For each channel, the sums of d, d * d, g and g * d, where d is the input minus a centre and g is a gradient.
//
// Options, in addition to those of images.cuh:
//   WITH_GRADS  1 for all four sums; 0 for the first two
#include "common/reductions.cuh"

// A block owns a tile of channel packs and one part of the pixels, and a thread owns one pack of some of those pixels.
// `partial` is [parts, 2 or 4, C]. `centres` may be null.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
channel_sums(const data_t* __restrict__ input, Images images, const data_t* __restrict__ grads, Images grad_images,
             const real* __restrict__ centres, real* __restrict__ partial) {
  constexpr int SUMS = WITH_GRADS ? 4 : 2;
  const int packs = (images.channels - 1) / PACK + 1;
#pragma unroll 1
  for (int first = blockIdx.x * blockDim.x; first < packs; first += gridDim.x * blockDim.x) {
    const int pack = first + threadIdx.x, channel = at_most(pack, packs - 1) * PACK,
              remaining = images.channels - channel;
    const PackReader pixels(input + channel * images.channel_step, images.channel_step, remaining);
    const PackReader gradients(grads + channel * grad_images.channel_step, grad_images.channel_step, remaining);
    Pack centre, sums[SUMS] = {};
#pragma unroll
    for (int c = 0; c < PACK; ++c) centre.channel[c] = centres && c < remaining ? centres[channel + c] : 0;
    for_each_pixel(images, [&](index_t image, int row, int column) {
      const Pack pixel = pixels.load(offset_in(images, image, 0, row, column));
      const Pack grad = WITH_GRADS ? gradients.load(offset_in(grad_images, image, 0, row, column)) : pixel;
#pragma unroll
      for (int c = 0; c < PACK; ++c) {
        const real centred = pixel.channel[c] - centre.channel[c];
#pragma unroll
        for (int sum = 0; sum < SUMS; sum += 2) {
          const real term = sum ? grad.channel[c] : centred;
          sums[sum].channel[c] += term;
          sums[sum + 1].channel[c] = fma(term, centred, sums[sum + 1].channel[c]);
        }
      }
    });
#pragma unroll
    for (int sum = 0; sum < SUMS; ++sum)
      store_sums(sums[sum], partial + (int64(blockIdx.y) * SUMS + sum) * images.channels + channel,
                 pack < packs ? remaining : 0);
  }
}

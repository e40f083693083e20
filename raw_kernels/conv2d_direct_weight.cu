// The gradient of a direct convolution's weight.
//
// Options are those of conv2d_direct.cu.
#include "reductions.cuh"
#include "windows.cuh"

struct Terms {
  index_t count;  // of tiles of packs, times the inputs of a group, times the taps
  int tiles, packs;
  int inputs, outputs;  // of a group
};

// A block owns one tap of one input channel for a tile of packs, and sums a part of the pixels into
// [parts, taps, inputs, O] `partial`.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
conv2d_direct_weight(const data_t* __restrict__ input, Images images, Window window, const data_t* __restrict__ grads,
                     Images results, Terms terms, real* __restrict__ partial) {
  const index_t item = index_t(blockIdx.z) * index_t(gridDim.x) + index_t(blockIdx.x);
  if (item >= terms.count) return;
  const index_t term = item / terms.tiles, tap = term / terms.inputs;
  const int pack = int(item - term * terms.tiles) * blockDim.x + threadIdx.x;
  const GroupPack own(at_most(pack, terms.packs - 1), terms.outputs);
  const int channel = own.group * terms.outputs + own.first;
  const int down = int(tap / window.columns) * window.row_dilation - window.top;
  const int across = int(tap % window.columns) * window.column_dilation - window.left;
  const index_t source = DEPTHWISE ? channel : own.group * terms.inputs + (term - tap * terms.inputs);
  const PackReader pixels(input + source * images.channel_step, images.channel_step, DEPTHWISE ? own.remaining : 1);
  const PackReader gradients(grads + channel * results.channel_step, results.channel_step, own.remaining);
  Pack sums = {};
  for_each_pixel(results, [&](index_t image, int row, int column) {
    const int y = row * window.row_stride + down, x = column * window.column_stride + across;
    Pack pixel = {};  // padding is multiplied too: a gradient that is not finite gives NaN there
    if (y >= 0 && y < images.height && x >= 0 && x < images.width)
      pixel = pixels.load(offset_in(images, image, 0, y, x));
    const Pack grad = gradients.load(offset_in(results, image, 0, row, column));
#pragma unroll
    for (int c = 0; c < PACK; ++c)
      sums.channel[c] = fma(pixel.channel[DEPTHWISE ? c : 0], grad.channel[c], sums.channel[c]);
  });
  const int64 line = int64(blockIdx.y) * (terms.count / terms.tiles) + term;
  store_sums(sums, partial + line * results.channels + channel, pack < terms.packs ? own.remaining : 0);
}

// The gradient of a direct convolution's weight.
//
// Options are those of conv2d_direct.cu.
#include "common/reductions.cuh"
#include "common/windows.cuh"

struct WeightTiling {
  index_t count;        // taps * inputs * tiles
  int tiles, packs;     // of the result's channels; a tile is blockDim.x packs
  int inputs, outputs;  // channels of a group
};

// A block owns one tap of one input channel for a tile of output packs. It sums part blockIdx.y of the pixels
// into `partial`, which is [parts, taps, inputs, O].
extern "C" __global__ void __launch_bounds__(THREADS, 1)
conv2d_direct_weight(const data_t* __restrict__ input, Images images, Window window, const data_t* __restrict__ grads,
                     Images results, WeightTiling tiling, real* __restrict__ partial) {
  const index_t item = index_t(blockIdx.z) * index_t(gridDim.x) + index_t(blockIdx.x);
  if (item >= tiling.count) return;
  const index_t term = item / tiling.tiles, tap = term / tiling.inputs;
  const int pack = int(item - term * tiling.tiles) * blockDim.x + threadIdx.x;
  const GroupPack in_group(at_most(pack, tiling.packs - 1), tiling.outputs);
  const int channel = in_group.group * tiling.outputs + in_group.first;
  const int y_offset = int(tap / window.columns) * window.row_dilation - window.top;
  const int x_offset = int(tap % window.columns) * window.column_dilation - window.left;
  const index_t source = DEPTHWISE ? channel : in_group.group * tiling.inputs + (term - tap * tiling.inputs);
  const PackReader pixels(input + source * images.channel_step, images.channel_step,
                          DEPTHWISE ? in_group.remaining : 1);
  const PackReader gradients(grads + channel * results.channel_step, results.channel_step, in_group.remaining);
  Pack sums = {};
  for_each_pixel(results, [&](index_t image, int row, int column) {
    const int y = row * window.row_stride + y_offset, x = column * window.column_stride + x_offset;
    Pack pixel = {};  // padding is multiplied too: a gradient that is not finite gives NaN there
    if (y >= 0 && y < images.height && x >= 0 && x < images.width)
      pixel = pixels.load(offset_in(images, image, 0, y, x));
    const Pack grad = gradients.load(offset_in(results, image, 0, row, column));
#pragma unroll
    for (int c = 0; c < PACK; ++c)
      sums.channel[c] = fma(pixel.channel[DEPTHWISE ? c : 0], grad.channel[c], sums.channel[c]);
  });
  const int64 line = int64(blockIdx.y) * (tiling.count / tiling.tiles) + term;
  store_sums(sums, partial + line * results.channels + channel, pack < tiling.packs ? in_group.remaining : 0);
}

// Copies a batch of images to other strides and another float type, adding an optional bias.
//
// Options are those of images.cuh, with DATA the source's compute type.
#include "common/thread_index.cuh"

constexpr int TILE_CHANNELS = 32;
constexpr int TILE_PIXELS = 64;

struct CopyTiles {
  index_t count, pixels;  // tiles and pixels in the whole batch
  int channels, height, width;
};

// Calls visit(pixel, channel) over a tile. For coalescing, adjacent threads take adjacent channels if those are
// adjacent in memory, and otherwise adjacent pixels.
template <class Visit> INLINE void for_each_in_tile(const ArrayLayout& array, int pixels, int channels, Visit visit) {
  const bool along_channels = array.channel_step == 1;
#pragma unroll
  for (int round = 0; round < TILE_PIXELS * TILE_CHANNELS / THREADS; ++round) {
    const int at = round * THREADS + threadIdx.x;
    const int pixel = along_channels ? at / TILE_CHANNELS : at % TILE_PIXELS;
    const int channel = along_channels ? at % TILE_CHANNELS : at / TILE_PIXELS;
    if (pixel < pixels && channel < channels) visit(pixel, channel);
  }
}

// A block owns a tile, and reads all of it before it writes, since `source` and `target` may be the same array.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
copy_images(const void* source, ArrayLayout from, void* target, ArrayLayout to, CopyTiles tiles,
            const real* __restrict__ bias) {
  __shared__ real values[TILE_PIXELS][TILE_CHANNELS + 1];
  __shared__ index_t reads[TILE_PIXELS], writes[TILE_PIXELS];
  const int channel_tiles = (tiles.channels - 1) / TILE_CHANNELS + 1;
  const index_t tile = linear_block_index();
  if (tile >= tiles.count) return;
  const index_t first_pixel = tile / channel_tiles * TILE_PIXELS;
  const int first_channel = int(tile % channel_tiles) * TILE_CHANNELS, channels = tiles.channels - first_channel;
  const int pixels = int(at_most<index_t>(tiles.pixels - first_pixel, TILE_PIXELS));
  if (int(threadIdx.x) < pixels) {
    const index_t pixel = first_pixel + threadIdx.x, line = pixel / tiles.width, image = line / tiles.height;
    reads[threadIdx.x] = offset_in(from, image, first_channel, line - image * tiles.height, pixel - line * tiles.width);
    writes[threadIdx.x] = offset_in(to, image, first_channel, line - image * tiles.height, pixel - line * tiles.width);
  }
  __syncthreads();
  with_storage<real>(source, from.storage, [&](const auto* stored) {
    for_each_in_tile(from, pixels, channels, [&](int pixel, int channel) {
      values[pixel][channel] = widen(stored[reads[pixel] + channel * from.channel_step]);
    });
  });
  __syncthreads();
  for_each_in_tile(to, pixels, channels, [&](int pixel, int channel) {
    const real value = bias ? values[pixel][channel] + bias[first_channel + channel] : values[pixel][channel];
    store_one(value, target, to.storage, writes[pixel] + channel * to.channel_step);
  });
}

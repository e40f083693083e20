// The forward of grid_sample and warp, once a thread knows where its location samples.
#include "grids.cuh"
#include "tones.cuh"

// The input's axes beyond those that are sampled.
struct Batch {
  index_t image_step, channel_step;
  int channels;
  int is_toned;  // whether there is a fill, a scale or an offset
};

// A thread owns one location: it places the taps once and runs packs of channels over them. Where
// channels are adjacent, blockDim.x threads share a location so that their loads coalesce.
// blockIdx.y splits the channels further, for small results.
template <int COUNT, int DIMENSIONS>
INLINE void sample_channels(const data_t* __restrict__ image, const Batch& batch, Stencil<COUNT, DIMENSIONS> taps,
                            const Tones& tones, const real* __restrict__ table, void* __restrict__ output, index_t at,
                            const Result& result) {
  const real outside = batch.is_toned ? 1 - taps.inside_share() : 0;
  const index_t stride = index_t(gridDim.y * blockDim.x) * PACK;
#pragma unroll 1
  for (index_t channel = index_t(blockIdx.y * blockDim.x + threadIdx.x) * PACK; channel < batch.channels;
       channel += stride) {
    const int remaining = batch.channels - int(channel);
    const PackReader pixels(image + channel * batch.channel_step, batch.channel_step, remaining);
    Pack total = filled_pack(0);
    taps.for_each_column([&](index_t offset, int is_inside) {
      Pack sum = filled_pack(0);
      // An outside tap is a zero, not a pixel at weight zero: that pixel might be NaN.
#pragma unroll
      for (int y = 0; y < COUNT; ++y)
        add_weighted(sum, pixels.load(offset + taps.rows.offset[y], is_inside & taps.rows.inside[y]),
            taps.rows.weight[y]);
      add_weighted(total, sum, taps.column_weight());
    });
    if (batch.is_toned) {
      if (outside != 0) add_weighted(total, tone_of<FILL>(tones, table, channel, batch.channels), outside);
      const Pack scale = tone_of<SCALE>(tones, table, channel, batch.channels);
      const Pack offset = tone_of<OFFSET>(tones, table, channel, batch.channels);
#pragma unroll
      for (int c = 0; c < PACK; ++c) total.channel[c] = fma(total.channel[c], scale.channel[c], offset.channel[c]);
    }
    store_result(total, output, at + channel * result.channel_step, result, remaining);
  }
}

// With few channels, placing the taps is most of the work. So a warp whose bilinear samples are all
// inside the image takes a copy of the loop that knows it, and gets the same bits. With 64-bit
// values, two copies would need more scalar registers than AMD has.
template <int COUNT, int DIMENSIONS, class... Rest>
INLINE void resample(const data_t* __restrict__ image, const Batch& batch, Point point, const Axes& axes,
                     const Rest&... rest) {
  using Own = Stencil<COUNT, DIMENSIONS>;
  if constexpr (COUNT == BILINEAR && DIMENSIONS == 2 && !VECTORED && !IS_WIDE) {
    if (all_here(is_interior<0>(point.x, axes) & is_interior<1>(point.y, axes))) {
      const Own taps(place_interior_taps<0>(point.x, axes), place_interior_taps<1>(point.y, axes));
      return sample_channels(image, batch, taps, rest...);
    }
  }
  sample_channels(image, batch, Own(point, axes), rest...);
}

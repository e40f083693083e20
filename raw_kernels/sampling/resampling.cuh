// The forward of grid_sample and warp, from the point where a thread has its location's coordinates.
#include "sampling/grids.cuh"
#include "sampling/pixel_transform.cuh"

struct InputLayout {
  index_t image_step, channel_step;
  int channels;
  int has_transform;  // whether there is a fill, a scale or an offset
  Axes axes;
};

// A thread owns one location: its taps are placed once, and applied to each pack of channels. Where
// channels are adjacent, blockDim.x threads share a location so that their loads coalesce.
// blockIdx.y splits the channels further, for small results.
template <int COUNT, int DIMENSIONS>
INLINE void sample_channels(const data_t* __restrict__ image, const InputLayout& layout,
                            Stencil<COUNT, DIMENSIONS> taps, const PixelTransform& transform,
                            const real* __restrict__ table, void* __restrict__ output, index_t at,
                            const ArrayLayout& result) {
  const real outside = layout.has_transform ? 1 - taps.inside_weight() : 0;
  const index_t stride = index_t(gridDim.y * blockDim.x) * PACK;
#pragma unroll 1
  for (index_t channel = index_t(blockIdx.y * blockDim.x + threadIdx.x) * PACK; channel < layout.channels;
       channel += stride) {
    const int remaining = layout.channels - int(channel);
    const PackReader pixels(image + channel * layout.channel_step, layout.channel_step, remaining);
    Pack total = filled_pack(0);
    taps.for_each_column([&](index_t offset, int is_inside) {
      Pack sum = filled_pack(0);
      // An outside tap reads as zero. Zeroing its weight instead would not work: the pixel might be NaN.
#pragma unroll
      for (int y = 0; y < COUNT; ++y)
        add_weighted(sum, pixels.load(offset + taps.rows.offset[y], is_inside & taps.rows.inside[y]),
            taps.rows.weight[y]);
      add_weighted(total, sum, taps.column_weight());
    });
    if (layout.has_transform) apply_transform(total, outside, transform, table, channel, layout.channels);
    store_result(total, output, at + channel * result.channel_step, result, remaining);
  }
}

// With few channels, placing the taps is most of the work. So a warp whose bilinear samples are all inside the image
// runs a second copy of the loop, with no padding logic and bit-identical results. Variants with 64-bit values have no
// second copy, which would need more scalar registers than AMD has.
template <int COUNT, int DIMENSIONS, class... Rest>
INLINE void resample(const data_t* __restrict__ image, const InputLayout& layout, Point point, const Rest&... rest) {
  const Axes& axes = layout.axes;
  using LocationTaps = Stencil<COUNT, DIMENSIONS>;
  if constexpr (COUNT == BILINEAR && DIMENSIONS == 2 && !VECTORED && !IS_WIDE) {
    if (all_active(is_interior<0>(point.x, axes) & is_interior<1>(point.y, axes))) {
      const LocationTaps taps(place_interior_taps<0>(point.x, axes), place_interior_taps<1>(point.y, axes));
      return sample_channels(image, layout, taps, rest...);
    }
  }
  sample_channels(image, layout, LocationTaps(point, axes), rest...);
}

// Each channel's fill, scale and offset.
#include "common/images.cuh"

#pragma import cuvision._ops.sampling.pixel_transform: FILL, SCALE, OFFSET

// Passed by value. Channel c's fill, scale or offset is values[4 * TERM + c % 4], unless the kernel gets a non-null
// [3, channels] table, which overrides these values.
struct PixelTransform {
  real values[12];
};

// One term (FILL, SCALE or OFFSET) for the pack that starts at `channel`, a multiple of PACK.
template <int TERM>
INLINE Pack transform_term(const PixelTransform& transform, const real* __restrict__ table, index_t channel,
                           int channels) {
  Pack pack;
#pragma unroll
  for (int c = 0; c < PACK; ++c) {
    const real first = transform.values[4 * TERM + c % 4], second = transform.values[4 * TERM + (c + 2) % 4];
    pack.channel[c] = PACK == 2 && channel & 2 ? second : first;
    if (table) pack.channel[c] = table[TERM * int64(channels) + at_most<index_t>(channel + c, channels - 1)];
  }
  return pack;
}

// Sets `sample` to (sample + fill * outside) * scale + offset, where `outside` is its weight outside the image.
INLINE void apply_transform(Pack& sample, real outside, const PixelTransform& transform,
                            const real* __restrict__ table, index_t channel, int channels) {
  if (outside != 0) add_weighted(sample, transform_term<FILL>(transform, table, channel, channels), outside);
  const Pack scale = transform_term<SCALE>(transform, table, channel, channels);
  const Pack offset = transform_term<OFFSET>(transform, table, channel, channels);
#pragma unroll
  for (int c = 0; c < PACK; ++c) sample.channel[c] = fma(sample.channel[c], scale.channel[c], offset.channel[c]);
}

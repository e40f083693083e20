// Batches of images with any strides, read and written a pack of channels at a time.
//
// Options:
//   DATA      the storage type
//   INDEX     int, or int64 where an offset or a count may not fit in 30 bits
//   VECTORED  1 if a pack is 16 adjacent, aligned bytes; 0 for any other layout
#include "numbers.cuh"

using data_t = DATA;
using index_t = INDEX;
using real = widened<data_t>;

// Without vectors, four channels still share their taps and keep four loads in flight.
constexpr int PACK = VECTORED ? 16 / sizeof(data_t) : 4;

// [N, C, H, W]. Here and in every record, steps are in elements.
struct Images {
  int batch, channels, height, width;
  index_t image_step, channel_step, row_step, column_step;
};

// The result, as [N, C, H * W].
struct Planes {
  index_t image_step, channel_step, location_step;
};

struct alignas(16) StoredPack { data_t channel[PACK]; };
struct Pack { real channel[PACK]; };

INLINE Pack filled_pack(real value) {
  Pack pack;
#pragma unroll
  for (int c = 0; c < PACK; ++c) pack.channel[c] = value;
  return pack;
}

// `left` channels remain from `first` on. Any beyond them read as zero.
INLINE Pack load_pack(const data_t* __restrict__ first, index_t channel_step, int left) {
  Pack pack;
  if constexpr (VECTORED) {
    const StoredPack stored = *reinterpret_cast<const StoredPack*>(first);
#pragma unroll
    for (int c = 0; c < PACK; ++c) pack.channel[c] = widen(stored.channel[c]);
  } else {
#pragma unroll
    for (int c = 0; c < PACK; ++c) pack.channel[c] = c < left ? widen(first[c * channel_step]) : real(0);
  }
  return pack;
}

INLINE void store_pack(const Pack& pack, data_t* __restrict__ first, index_t channel_step, int left) {
  if (VECTORED && channel_step == 1) {
    StoredPack stored;
#pragma unroll
    for (int c = 0; c < PACK; ++c) stored.channel[c] = narrow<data_t>(pack.channel[c]);
    *reinterpret_cast<StoredPack*>(first) = stored;
  } else {
#pragma unroll
    for (int c = 0; c < PACK; ++c)
      if (VECTORED || c < left) first[c * channel_step] = narrow<data_t>(pack.channel[c]);
  }
}

INLINE void add_weighted(Pack& sum, const Pack& pack, real weight) {
#pragma unroll
  for (int c = 0; c < PACK; ++c) sum.channel[c] = fma(pack.channel[c], weight, sum.channel[c]);
}

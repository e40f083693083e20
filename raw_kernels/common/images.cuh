// Batches of images with any strides, read and written a pack of channels at a time.
//
// Options:
//   DATA      the storage type
//   INDEX     int, or int64 where an offset or a count may not fit in 30 bits
//   VECTORED  1 if a pack is 16 adjacent, aligned bytes; 0 for any other layout
#include "common/numbers.cuh"

using data_t = DATA;
using index_t = INDEX;
using real = widened<data_t>;

// Without vector loads, four channels still share their taps and keep four loads in flight.
constexpr int PACK = VECTORED ? 16 / sizeof(data_t) : 4;

// Launch bounds also give the minimum blocks per multiprocessor: left to choose, ptxas spills registers to fit one
// more block. Wide variants, which have 64-bit values, may use the maximum number of registers.
constexpr bool IS_WIDE = sizeof(real) == 8 || sizeof(index_t) == 8;

// [N, C, H, W]. Here and in every record, steps are in elements.
struct Images {
  int batch, channels, height, width;
  index_t image_step, channel_step, row_step, column_step;
};

struct alignas(16) StoredPack { data_t channel[PACK]; };
struct Pack { real channel[PACK]; };

INLINE Pack filled_pack(real value) {
  Pack pack;
#pragma unroll
  for (int c = 0; c < PACK; ++c) pack.channel[c] = value;
  return pack;
}

// Reads pixels from the planes of one pack of channels.
struct PackReader {
  const data_t* first;
  index_t step;
  int count;  // how many of the channels exist

  INLINE PackReader(const data_t* first, index_t channel_step, int remaining)
      : first(first), step(channel_step), count(VECTORED ? PACK : remaining) {}

  // Calls use(reader). For a whole pack, that reader's count is a constant, so its tests for missing channels vanish.
  template <class Use> INLINE Pack with_known_count(Use use) const {
    if (VECTORED || count < PACK) return use(*this);
    PackReader whole = *this;
    whole.count = PACK;
    return use(whole);
  }

  // Missing channels read as zero, as does the whole pack if `is_inside` is false. The load happens either way, since
  // a branch would stop the loads of several taps from overlapping.
  INLINE Pack load(index_t offset, bool is_inside = true) const {
    StoredPack stored = {};
    if constexpr (VECTORED) {
      stored = load_16_bytes<StoredPack>(first + offset);
    } else {
      // Index from one pointer: with a pointer for each plane, an address took four instructions.
      const data_t* pixel = first + offset;
#pragma unroll
      for (int c = 0; c < PACK; ++c)
        if (c == 0 || c < count) stored.channel[c] = pixel[c * step];
    }
    Pack pack;
#pragma unroll
    for (int c = 0; c < PACK; ++c) pack.channel[c] = is_inside ? widen(stored.channel[c]) : real(0);
    return pack;
  }
};

INLINE void add_weighted(Pack& sum, const Pack& pack, real weight) {
#pragma unroll
  for (int c = 0; c < PACK; ++c) sum.channel[c] = fma(pack.channel[c], weight, sum.channel[c]);
}

// The dot product over the `remaining` channels that exist.
INLINE real dot(const Pack& first, const Pack& second, int remaining) {
  real sum = 0;
#pragma unroll
  for (int c = 0; c < PACK; ++c)
    if (VECTORED || c == 0 || c < remaining) sum = fma(first.channel[c], second.channel[c], sum);
  return sum;
}

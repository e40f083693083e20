// Each channel's fill, scale and offset.
#include "images.cuh"

enum Tone { FILL, SCALE, OFFSET };

// Those of channel c are at c % 4, unless the kernel is given a [3, channels] table.
struct Tones {
  real values[12];
};

// For a pack of channels from `channel` on, which is a multiple of its length.
template <int TONE>
INLINE Pack tone_of(const Tones& tones, const real* __restrict__ table, index_t channel, int channels) {
  Pack pack;
#pragma unroll
  for (int c = 0; c < PACK; ++c) {
    const real first = tones.values[4 * TONE + c % 4], second = tones.values[4 * TONE + (c + 2) % 4];
    pack.channel[c] = PACK == 2 && channel & 2 ? second : first;
    if (table) pack.channel[c] = table[TONE * int64(channels) + at_most<index_t>(channel + c, channels - 1)];
  }
  return pack;
}

// Masks as [N, lines, words] bits, with each line padded to whole words. The options are those of pixels.cuh.
#include "masks/pixels.cuh"

constexpr int PACKS_PER_WORD = 32 / PACK;

// A block owns one part of a mask at a time, where the parts count the padding too. Adjacent threads join their packs
// into a word.
extern "C" __global__ void __launch_bounds__(THREADS)
pack_bits(const pixel_t* __restrict__ pixels, MaskLayout masks, pixel_t value_bits, int words,
          uint32* __restrict__ bits) {
  for (int64 part = blockIdx.x; part < masks.parts; part += gridDim.x) {
    const int64 mask = part / masks.parts_per_mask;
    Walk walk((part - mask * masks.parts_per_mask) * PACKS_PER_PART + threadIdx.x, THREADS,
              uint32(words) * PACKS_PER_WORD);
#pragma unroll 4
    for (int iteration = 0; iteration < PACKS_PER_THREAD; ++iteration, walk.step()) {
      uint32 word = nonzero_bits(pixels, masks, mask, walk, value_bits) << threadIdx.x % PACKS_PER_WORD * PACK;
      if constexpr (PACK == 1) {
        word = ballot_32(word != 0);
      } else {
#pragma unroll
        for (int flip = 1; flip < PACKS_PER_WORD; flip *= 2) word |= shuffle_xor(word, flip);
      }
      if (threadIdx.x % PACKS_PER_WORD == 0 && walk.line < masks.lines)
        bits[(mask * masks.lines + walk.line) * words + walk.place / PACKS_PER_WORD] = word;
    }
  }
}

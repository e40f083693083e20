// Reading masks' pixels as bits. A mask is cut into parts of PACKS_PER_PART consecutive packs, and a thread takes
// every THREADS-th pack of its block's part.
//
// Options:
//   PIXEL     the unsigned integer type that is as wide as a pixel
//   VECTORED  whether lines are read 16 bytes at a time
#include "common/block_size.cuh"
#include "common/fast_division.cuh"

using pixel_t = PIXEL;

constexpr int PACKS_PER_THREAD = 16;
constexpr int PACKS_PER_PART = THREADS * PACKS_PER_THREAD;
constexpr int PACK = VECTORED ? 16 / sizeof(pixel_t) : 1;

struct alignas(PACK * sizeof(pixel_t)) Pack {
  pixel_t pixels[PACK];
};

// [N, lines, packs], with steps in pixels. A line is a row, or a column if the masks are column-major.
struct MaskLayout {
  int64 mask_step, line_step, pack_step;
  int64 parts, parts_per_mask;
  int lines, packs;
};

// A bit for each non-zero pixel of the pack that `walk` is at, or 0 if that is outside the mask.
// `value_bits` masks off a float's sign, so -0 is zero.
INLINE uint32 nonzero_bits(const pixel_t* __restrict__ pixels, const MaskLayout& masks, int64 mask, const Walk& walk,
                           pixel_t value_bits) {
  if (walk.line >= masks.lines || walk.place >= uint32(masks.packs)) return 0;
  const Pack pack = *reinterpret_cast<const Pack*>(pixels + mask * masks.mask_step + walk.line * masks.line_step +
                                                   walk.place * masks.pack_step);
  uint32 nonzero = 0;
#pragma unroll
  for (int pixel = 0; pixel < PACK; ++pixel) nonzero |= uint32((pack.pixels[pixel] & value_bits) != 0) << pixel;
  return nonzero;
}

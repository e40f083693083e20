// The boxes around masks, whose pixels are read as bits.
//
// Options:
//   PIXEL     the unsigned type of a pixel's size
//   VECTORED  whether lines are read 16 bytes at a time
#include "blocks.cuh"
#include "walk.cuh"

using pixel_t = PIXEL;

constexpr int PACKS_PER_THREAD = 16;
constexpr int PACK = VECTORED ? 16 / sizeof(pixel_t) : 1;

struct alignas(PACK * sizeof(pixel_t)) Pack {
  pixel_t pixels[PACK];
};

// [N, lines, packs], with steps in pixels. A line is a row, or a column if that is how they lie.
struct Masks {
  int64 mask_step, line_step, pack_step;
  int64 slabs, slabs_per_mask;
  int lines, packs;
};

// So that all four can start from 0 and grow, a mask's extents are ~first and last + 1 of its
// places, and then of its lines.
//
// A block owns a slab of one mask. `significant` leaves out a float's sign, so -0 is not set.
extern "C" __global__ void __launch_bounds__(THREADS)
find_extents(const pixel_t* __restrict__ pixels, Masks masks, pixel_t significant, uint32* __restrict__ extents) {
  for (int64 slab = blockIdx.x; slab < masks.slabs; slab += gridDim.x) {
    const int64 mask = slab / masks.slabs_per_mask;
    Walk walk((slab - mask * masks.slabs_per_mask) * THREADS * PACKS_PER_THREAD + threadIdx.x, THREADS, masks.packs);
    uint32 own[4] = {};
#pragma unroll 4
    for (int turn = 0; turn < PACKS_PER_THREAD; ++turn, walk.step()) {
      if (walk.line >= masks.lines) continue;
      const Pack pack = *reinterpret_cast<const Pack*>(pixels + mask * masks.mask_step + walk.line * masks.line_step +
                                                       walk.place * masks.pack_step);
      uint32 set = 0;
#pragma unroll
      for (int pixel = 0; pixel < PACK; ++pixel) set |= uint32((pack.pixels[pixel] & significant) != 0) << pixel;
      if (!set) continue;
      own[0] = at_least(own[0], ~(walk.place * PACK + __ffs(set) - 1));
      own[1] = at_least(own[1], walk.place * PACK + 32 - __clz(set));
      own[2] = at_least(own[2], ~uint32(walk.line));
      own[3] = uint32(walk.line) + 1;
    }
#pragma unroll
    for (int side = 0; side < 4; ++side) {
#pragma unroll
      for (int flip = 16; flip; flip /= 2) own[side] = at_least(own[side], swapped_in_32(own[side], flip));
      if (threadIdx.x % 32 == 0 && own[side]) atomicMax(&extents[4 * mask + side], own[side]);
    }
  }
}

// A thread owns one mask. `across` is the axis, 0 for x, along which lines run.
extern "C" __global__ void __launch_bounds__(THREADS)
write_boxes(const uint32* __restrict__ extents, int count, int across, float* __restrict__ out) {
  const int64 mask = int64(blockIdx.x) * THREADS + threadIdx.x;
  if (mask >= count) return;
  struct alignas(16) Extents { uint32 side[4]; };
  const Extents own = reinterpret_cast<const Extents*>(extents)[mask];
#pragma unroll
  for (int axis = 0; axis < 2; ++axis) {
    const uint32 first = ~own.side[2 * axis], end = own.side[2 * axis + 1];
    out[4 * mask + (axis ^ across)] = end ? float(first) : 0;
    out[4 * mask + (axis ^ across) + 2] = end ? float(end - 1) : 0;
  }
}

// The boxes around masks, whose pixels are read as bits.
//
// Options:
//   PIXEL     the unsigned integer type that is as wide as a pixel
//   VECTORED  whether lines are read 16 bytes at a time
#include "common/block_size.cuh"
#include "common/fast_division.cuh"

using pixel_t = PIXEL;

constexpr int PACKS_PER_THREAD = 16;
constexpr int PACK = VECTORED ? 16 / sizeof(pixel_t) : 1;

struct alignas(PACK * sizeof(pixel_t)) Pack {
  pixel_t pixels[PACK];
};

// [N, lines, packs], with steps in pixels. A line is a row, or a column if the masks are column-major.
struct MaskLayout {
  int64 mask_step, line_step, pack_step;
  int64 slabs, slabs_per_mask;
  int lines, packs;
};

// A block owns a slab, which here is THREADS * PACKS_PER_THREAD consecutive packs of one mask. A thread owns every
// THREADS-th pack of the slab.
//
// A mask's extents are (~first, last + 1) of its non-zero pixels along a line, then the same pair across the lines.
// Encoded this way, all four start from 0 and merge with atomicMax.
// `value_bits` masks off a float's sign, so -0 is zero.
extern "C" __global__ void __launch_bounds__(THREADS)
find_extents(const pixel_t* __restrict__ pixels, MaskLayout masks, pixel_t value_bits, uint32* __restrict__ extents) {
  for (int64 slab = blockIdx.x; slab < masks.slabs; slab += gridDim.x) {
    const int64 mask = slab / masks.slabs_per_mask;
    Walk walk((slab - mask * masks.slabs_per_mask) * THREADS * PACKS_PER_THREAD + threadIdx.x, THREADS, masks.packs);
    uint32 extent[4] = {};
#pragma unroll 4
    for (int iteration = 0; iteration < PACKS_PER_THREAD; ++iteration, walk.step()) {
      if (walk.line >= masks.lines) continue;
      const Pack pack = *reinterpret_cast<const Pack*>(pixels + mask * masks.mask_step + walk.line * masks.line_step +
                                                       walk.place * masks.pack_step);
      uint32 nonzero = 0;
#pragma unroll
      for (int pixel = 0; pixel < PACK; ++pixel) nonzero |= uint32((pack.pixels[pixel] & value_bits) != 0) << pixel;
      if (!nonzero) continue;
      extent[0] = at_least(extent[0], ~(walk.place * PACK + __ffs(nonzero) - 1));
      extent[1] = at_least(extent[1], walk.place * PACK + 32 - __clz(nonzero));
      extent[2] = at_least(extent[2], ~uint32(walk.line));
      extent[3] = uint32(walk.line) + 1;
    }
#pragma unroll
    for (int side = 0; side < 4; ++side) {
#pragma unroll
      for (int lane_mask = 16; lane_mask; lane_mask /= 2)
        extent[side] = at_least(extent[side], shuffle_xor(extent[side], lane_mask));
      if (threadIdx.x % 32 == 0 && extent[side]) atomicMax(&extents[4 * mask + side], extent[side]);
    }
  }
}

// A thread owns one mask. `line_axis` is the axis along which lines run: 0 for x, 1 for y.
extern "C" __global__ void __launch_bounds__(THREADS)
write_boxes(const uint32* __restrict__ extents, int count, int line_axis, float* __restrict__ out) {
  const int64 mask = int64(blockIdx.x) * THREADS + threadIdx.x;
  if (mask >= count) return;
  struct alignas(16) Extents { uint32 side[4]; };
  const Extents extent = reinterpret_cast<const Extents*>(extents)[mask];
#pragma unroll
  for (int axis = 0; axis < 2; ++axis) {
    const uint32 first = ~extent.side[2 * axis], end = extent.side[2 * axis + 1];
    out[4 * mask + (axis ^ line_axis)] = end ? float(first) : 0;
    out[4 * mask + (axis ^ line_axis) + 2] = end ? float(end - 1) : 0;
  }
}

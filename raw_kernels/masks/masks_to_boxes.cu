// The boxes around masks. The options are those of pixels.cuh.
#include "masks/pixels.cuh"

// A block owns one part of a mask at a time.
//
// A mask's extents are (~first, last + 1) of its non-zero pixels along a line, then the same pair across the lines.
// Encoded this way, all four start from 0 and merge with atomicMax.
extern "C" __global__ void __launch_bounds__(THREADS)
find_extents(const pixel_t* __restrict__ pixels, MaskLayout masks, pixel_t value_bits, uint32* __restrict__ extents) {
  for (int64 part = blockIdx.x; part < masks.parts; part += gridDim.x) {
    const int64 mask = part / masks.parts_per_mask;
    Walk walk((part - mask * masks.parts_per_mask) * PACKS_PER_PART + threadIdx.x, THREADS, masks.packs);
    uint32 extent[4] = {};
#pragma unroll 4
    for (int iteration = 0; iteration < PACKS_PER_THREAD; ++iteration, walk.step()) {
      const uint32 nonzero = nonzero_bits(pixels, masks, mask, walk, value_bits);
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

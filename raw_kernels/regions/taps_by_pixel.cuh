// An upright region's taps by pixel: for each row and column that it reads, the bins that read it.
#include "regions/bin_pixels.cuh"

struct PixelTaps {
  static constexpr int MAX_TAPS = 256;  // taps along an axis: one for each of the block's threads

  struct Tap {
    int pixel, bin;
    real weight;
  };

  // Axis 0 is y, and axis 1 is x. The nth distinct pixel of an axis has the taps from starts[n] to starts[n + 1].
  Tap unsorted[2][MAX_TAPS], taps[2][MAX_TAPS];
  int starts[2][MAX_TAPS + 1], tap_count[2], pixel_count[2];

  // The whole block must call this, on an object in shared memory. Returns false for no taps, or too many.
  INLINE bool build(const Footprint& footprint, const Bins& bins) {
    const int thread = threadIdx.x;
    if (bins.rows > MAX_TAPS - bins.columns) return false;
    if (thread < 2) tap_count[thread] = 0;
    __syncthreads();
    if (thread < bins.rows + bins.columns) {
      const bool axis = thread >= bins.rows;
      const int bin = axis ? thread - bins.rows : thread;
      int slot = 0;
      chosen(axis, footprint.across, footprint.down).for_each_tap(bin, [&](int pixel, real weight) {
        if (slot < MAX_TAPS) slot = atomicAdd(&tap_count[axis], 1);
        if (slot < MAX_TAPS) unsorted[axis][slot] = {pixel, bin, weight};
      });
    }
    __syncthreads();
    if (!tap_count[0] || !tap_count[1] || tap_count[0] > MAX_TAPS || tap_count[1] > MAX_TAPS) return false;
    sort(0), sort(1);
    __syncthreads();
    find_starts(0), find_starts(1);
    __syncthreads();
    return true;
  }

 private:
  // A rank sort by pixel: each thread counts the taps that precede its tap. There are seldom more than a few dozen.
  INLINE void sort(int axis) {
    if (int(threadIdx.x) >= tap_count[axis]) return;
    const Tap tap = unsorted[axis][threadIdx.x];
    int rank = 0;
#pragma unroll 1
    for (int at = 0; at < tap_count[axis]; ++at)
      rank += unsorted[axis][at].pixel < tap.pixel + (at < int(threadIdx.x));
    taps[axis][rank] = tap;
  }

  INLINE void find_starts(int axis) {
    const int thread = threadIdx.x, count = tap_count[axis];
    if (thread >= count) return;
    const Tap* sorted = taps[axis];
    int before = 0;  // distinct pixels before this tap's pixel
#pragma unroll 1
    for (int at = 0; at < thread; ++at) before += sorted[at].pixel != sorted[at + 1].pixel;
    if (thread == 0 || sorted[thread - 1].pixel != sorted[thread].pixel) starts[axis][before] = thread;
    if (thread == count - 1) pixel_count[axis] = before + 1, starts[axis][before + 1] = count;
  }
};

// An upright region's taps by pixel: for each row and column that it reads, the bins that read it.
#include "footprints.cuh"

struct PixelTaps {
  static constexpr int MOST = 256;  // taps along an axis: one for each of the block's threads

  struct Tap {
    int pixel, bin;
    real weight;
  };

  // Rows first, then columns. Pixel n of an axis has the taps from starts[n] to starts[n + 1].
  Tap found[2][MOST], taps[2][MOST];
  int starts[2][MOST + 1], tap_count[2], pixel_count[2];

  // For the whole block to call, on shared memory. False if there are no taps, or too many.
  INLINE bool build(const Footprint& footprint, const Bins& bins) {
    const int thread = threadIdx.x;
    if (bins.rows > MOST - bins.columns) return false;
    if (thread < 2) tap_count[thread] = 0;
    __syncthreads();
    if (thread < bins.rows + bins.columns) {
      const bool axis = thread >= bins.rows;
      const int bin = axis ? thread - bins.rows : thread;
      int slot = 0;
      chosen(axis, footprint.across, footprint.down).for_each_tap(bin, [&](int pixel, real weight) {
        if (slot < MOST) slot = atomicAdd(&tap_count[axis], 1);
        if (slot < MOST) found[axis][slot] = {pixel, bin, weight};
      });
    }
    __syncthreads();
    if (!tap_count[0] || !tap_count[1] || tap_count[0] > MOST || tap_count[1] > MOST) return false;
    sort(0), sort(1);
    __syncthreads();
    find_starts(0), find_starts(1);
    __syncthreads();
    return true;
  }

 private:
  // By counting, since there are seldom more than a few dozen.
  INLINE void sort(int axis) {
    if (int(threadIdx.x) >= tap_count[axis]) return;
    const Tap own = found[axis][threadIdx.x];
    int place = 0;
#pragma unroll 1
    for (int at = 0; at < tap_count[axis]; ++at) place += found[axis][at].pixel < own.pixel + (at < int(threadIdx.x));
    taps[axis][place] = own;
  }

  INLINE void find_starts(int axis) {
    const int thread = threadIdx.x, count = tap_count[axis];
    if (thread >= count) return;
    const Tap* sorted = taps[axis];
    int before = 0;  // pixels before this tap's
#pragma unroll 1
    for (int at = 0; at < thread; ++at) before += sorted[at].pixel != sorted[at + 1].pixel;
    if (thread == 0 || sorted[thread - 1].pixel != sorted[thread].pixel) starts[axis][before] = thread;
    if (thread == count - 1) pixel_count[axis] = before + 1, starts[axis][before + 1] = count;
  }
};

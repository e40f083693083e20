// What the poolings' kernels share. The Python side is cuvision/_ops/pooling/params.py.
#include "common/thread_index.cuh"
#include "common/windows.cuh"

#pragma import cuvision._ops.pooling.params: POOL_MAX, POOL_MEAN, POOL_MAX_WITH_INDICES, NO_PIXEL

struct Divisor {
  int row_margin, column_margin, fixed;
};

// The mean's divisor: `fixed` if nonzero, or else the number of the window's taps on the image or within its margins.
INLINE real divisor_of(const Divisor& divisor, const Window& window, int row, int column, int height, int width) {
  const auto counted = [](int start, int taps, int margin, int length) {
    return real(at_most(start + taps, length + margin) - at_least(start, -margin));
  };
  if (divisor.fixed) return real(divisor.fixed);
  return counted(row * window.row_stride - window.top, window.rows, divisor.row_margin, height) *
         counted(column * window.column_stride - window.left, window.columns, divisor.column_margin, width);
}

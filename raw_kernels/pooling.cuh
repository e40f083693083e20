// What the poolings' kernels share. Its twin is cuvision/_core/pooling.py.
#include "items.cuh"
#include "windows.cuh"

enum Method { MAX, MEAN, MAX_WITH_INDICES };
constexpr int NO_PIXEL = -1;

struct Divisor {
  int row_margin, column_margin, fixed;
};

INLINE real divisor_of(const Divisor& divisor, const Window& window, int row, int column, int height, int width) {
  const auto counted = [](int start, int taps, int margin, int length) {
    return real(at_most(start + taps, length + margin) - at_least(start, -margin));
  };
  if (divisor.fixed) return real(divisor.fixed);
  return counted(row * window.row_stride - window.top, window.rows, divisor.row_margin, height) *
         counted(column * window.column_stride - window.left, window.columns, divisor.column_margin, width);
}

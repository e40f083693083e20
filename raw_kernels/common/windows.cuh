// The sliding window of a convolution or a pooling. Its twin is cuvision/_core/windows.py.
#include "common/numbers.cuh"

struct Window {
  int rows, columns, row_stride, column_stride, row_dilation, column_dilation, top, left;
};

struct Range { int first, stop; };

// The taps that fall on an axis of `length`, if tap 0 is at `start`.
INLINE Range taps_inside(int start, int taps, int dilation, int length) {
  const int first = start >= 0 ? 0 : at_most((-1 - start) / dilation + 1, taps);
  if (start + (taps - 1) * dilation < length) return {first, taps};
  return {first, start < length ? (length - 1 - start) / dilation + 1 : 0};
}

// Calls visit(window, tap) for each of an axis's `count` windows that has a tap at `position`, in padded coordinates.
template <class Visit>
INLINE void for_each_window_at(int position, int taps, int stride, int dilation, int count, Visit visit) {
  if (position < 0) return;
  int window = at_most(position / stride, count - 1);
#pragma unroll 1
  for (int offset = position - window * stride; window >= 0 && offset <= (taps - 1) * dilation;
       --window, offset += stride) {
    const int tap = dilation == 1 ? offset : offset / dilation;
    if (tap * dilation == offset) visit(window, tap);
  }
}

// Calls visit(row, column, down, across) for each window that has a tap on the pixel (y, x). That tap is
// (down, across) within the window.
template <class Visit>
INLINE void for_each_window_over(const Window& window, int y, int x, int rows, int columns, Visit visit) {
  for_each_window_at(y + window.top, window.rows, window.row_stride, window.row_dilation, rows, [&](int row, int down) {
    for_each_window_at(x + window.left, window.columns, window.column_stride, window.column_dilation, columns,
                       [&](int column, int across) { visit(row, column, down, across); });
  });
}

// The sliding window of a convolution or a pooling. Its twin is cuvision/_core/windows.py.
#include "numbers.cuh"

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

// Calls visit(window, tap) for each of an axis's `count` windows that has a tap at `position`, which
// counts from the padding's edge.
template <class Visit>
INLINE void for_each_window_at(int position, int taps, int stride, int dilation, int count, Visit visit) {
  if (position < 0) return;
  int window = at_most(position / stride, count - 1);
#pragma unroll 1
  for (int reach = position - window * stride; window >= 0 && reach <= (taps - 1) * dilation;
       --window, reach += stride) {
    const int tap = dilation == 1 ? reach : reach / dilation;
    if (tap * dilation == reach) visit(window, tap);
  }
}

// Calls visit(row, column, tap down, tap across) for each window that has a tap on a pixel.
template <class Visit>
INLINE void for_each_window_over(const Window& window, int y, int x, int rows, int columns, Visit visit) {
  for_each_window_at(y + window.top, window.rows, window.row_stride, window.row_dilation, rows, [&](int row, int down) {
    for_each_window_at(x + window.left, window.columns, window.column_stride, window.column_dilation, columns,
                       [&](int column, int across) { visit(row, column, down, across); });
  });
}

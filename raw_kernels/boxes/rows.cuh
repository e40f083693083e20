// Rows of four numbers, whose storage type is a run-time argument.
#include "common/storage.cuh"

// [B, N, 4], with steps in elements.
struct RowLayout {
  int64 image_step, box_step, column_step;
  int storage;
};

template <class Real> struct alignas(16) Row {
  Real column[4];
};

template <class Real>
INLINE Row<Real> read_row(const void* __restrict__ rows, const RowLayout& layout, int64 image, int64 box) {
  return with_storage<Real>(rows, layout.storage, [&](const auto* values) {
    Row<Real> row;
#pragma unroll
    for (int at = 0; at < 4; ++at)
      row.column[at] = widen(values[image * layout.image_step + box * layout.box_step + at * layout.column_step]);
    return row;
  });
}

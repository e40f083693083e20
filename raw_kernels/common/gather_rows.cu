// Fetches the rows that detections point to: [B, N, K] and [B, D] indices give [B, D, K]. Any dtype is copied as bits.
#include "common/block_size.cuh"
#include "common/portability.cuh"

// Steps in elements.
struct GatherLayout {
  int64 image_step, row_step, column_step;
  int64 index_image_step, index_step;
  int64 elements;              // of the result
  int64 rows, picks, columns;  // N, D and K
  int element_bytes;
};

template <class T> INLINE void copy_or_clear(const void* source, int64 from, bool exists, void* out, int64 to) {
  static_cast<T*>(out)[to] = exists ? static_cast<const T*>(source)[from] : T(0);
}

// A thread owns one element of the result. An index that is out of range, as the padding's is, gives 0.
extern "C" __global__ void __launch_bounds__(THREADS)
gather_rows(const void* __restrict__ source, const int64* __restrict__ indices, GatherLayout layout, int64 first,
            void* __restrict__ out) {
  const int64 to = first + int64(blockIdx.x) * THREADS + threadIdx.x;
  if (to >= layout.elements) return;
  const int64 detection = to / layout.columns, image = detection / layout.picks;
  const int64 row = indices[image * layout.index_image_step + (detection - image * layout.picks) * layout.index_step];
  const bool exists = row >= 0 && row < layout.rows;
  const int64 column = to - detection * layout.columns;
  const int64 from = image * layout.image_step + (exists ? row : 0) * layout.row_step + column * layout.column_step;
  if (layout.element_bytes == 4) copy_or_clear<uint32>(source, from, exists, out, to);
  else if (layout.element_bytes == 2) copy_or_clear<uint16>(source, from, exists, out, to);
  else if (layout.element_bytes == 1) copy_or_clear<uint8>(source, from, exists, out, to);
  else copy_or_clear<uint64>(source, from, exists, out, to);
}

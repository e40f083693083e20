// Where masks change between clear and set, in column-major order, from the bits of pack_bits.cu.
#include "common/block_size.cuh"
#include "common/numbers.cuh"

struct BitLayout {
  int64 mask_step, line_step;  // in words
  int64 columns;               // of all the masks together
  int height, width;
  int is_by_column;  // whether a line is a column, and not a row
};

// Rows [top, top + 32) of column x of a mask, as bits. Rows past the end are 0.
INLINE uint32 column_word(const uint32* __restrict__ mask, const BitLayout& layout, int x, uint32 top) {
  if (layout.is_by_column) return mask[x * layout.line_step + top / 32];
  const uint32* words = mask + top * layout.line_step + x / 32;
  const uint32 rows = at_most(layout.height - top, 32u);
  uint32 word = 0;
#pragma unroll 8
  for (uint32 row = 0; row < rows; ++row, words += layout.line_step) word |= (*words >> x % 32 & 1) << row;
  return word;
}

// A thread owns one column of a mask. With no `changes`, it counts the column's changes into `ends`. Then, once
// `ends` is the prefix sum of those counts, it writes each change's position, x * height + y.
extern "C" __global__ void __launch_bounds__(THREADS)
find_changes(const uint32* __restrict__ bits, BitLayout layout, int64 first, int64* __restrict__ ends,
             int64* __restrict__ changes) {
  const int64 column = first + int64(blockIdx.x) * THREADS + threadIdx.x;
  if (column >= layout.columns) return;
  int64 count = changes && column ? ends[column - 1] : 0;
  if (changes && count == ends[column]) return;
  const int64 mask = column / layout.width;
  const int x = int(column - mask * layout.width);
  const uint32 last = layout.height - 1;
  bits += mask * layout.mask_step;
  uint32 before = x ? column_word(bits, layout, x - 1, last & ~31u) >> last % 32 & 1 : 0;
#pragma unroll 1
  for (uint32 top = 0; top <= last; top += 32) {
    const uint32 word = column_word(bits, layout, x, top);
    uint32 changed = (word ^ (word << 1 | before)) & ~0u >> (31 - at_most(last - top, 31u));
    before = word >> 31;
    if (!changes) count += __popc(changed);
#pragma unroll 1
    for (; changes && changed; changed &= changed - 1)
      changes[count++] = int64(x) * layout.height + top + (__ffs(changed) - 1);
  }
  if (!changes) ends[column] = count;
}

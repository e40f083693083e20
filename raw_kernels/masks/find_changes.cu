// Where masks change between clear and set, in column-major order, from the bits of pack_bits.cu.
#include "common/block_size.cuh"
#include "common/numbers.cuh"

struct BitLayout {
  int64 mask_step, line_step;  // in words
  int64 columns;               // of all the masks together
  int height, width;
  int is_by_column;  // whether a line is a column, and not a row
};

// A thread owns one column of a mask at a time. With no `changes`, it counts the column's changes into `ends`. Then,
// once `ends` is the prefix sum of those counts, it writes each change's position, x * height + y.
extern "C" __global__ void __launch_bounds__(THREADS)
find_changes(const uint32* __restrict__ bits, BitLayout layout, int64* __restrict__ ends, int64* __restrict__ changes) {
  for (int64 column = int64(blockIdx.x) * THREADS + threadIdx.x; column < layout.columns;
       column += int64(gridDim.x) * THREADS) {
    int64 count = changes && column ? ends[column - 1] : 0;
    if (changes && count == ends[column]) continue;
    const int64 mask = column / layout.width;
    const int own = int(column - mask * layout.width);
    // Rows [top, top + 32) of a column, as bits. Rows past the end repeat the last, or are 0.
    const auto rows_from = [&](int x, uint32 top) {
      const uint32* words = bits + mask * layout.mask_step;
      if (layout.is_by_column) return words[x * layout.line_step + top / 32];
      uint32 word = 0;
#pragma unroll 16
      for (uint32 row = 0; row < 32; ++row) {
        const uint32 y = at_most<uint32>(top + row, layout.height - 1);
        word |= (words[y * layout.line_step + x / 32] >> x % 32 & 1) << row;
      }
      return word;
    };
    const uint32 last = layout.height - 1;
    uint32 before = own ? rows_from(own - 1, last & ~31u) >> last % 32 & 1 : 0;
#pragma unroll 1
    for (uint32 top = 0; top <= last; top += 32) {
      const uint32 word = rows_from(own, top);
      uint32 changed = (word ^ (word << 1 | before)) & ~0u >> (31 - at_most(last - top, 31u));
      before = word >> 31;
      if (!changes) count += __popc(changed);
#pragma unroll 1
      for (; changes && changed; changed &= changed - 1)
        changes[count++] = int64(own) * layout.height + top + (__ffs(changed) - 1);
    }
    if (!changes) ends[column] = count;
  }
}

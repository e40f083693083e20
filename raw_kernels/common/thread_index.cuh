// A thread for each item: one pack of channels at one pixel of a batch. Items are numbered in memory order.
#include "common/block_size.cuh"
#include "common/results.cuh"
#include "common/fast_division.cuh"

struct ThreadLayout {
  index_t count;
  int packs, rows, columns;
  int channels_last;
  uint32 by_packs[2], by_rows[2], by_columns[2];  // for `fast_divide`
};

// This block's linear index. The grid is 2-D only if the blocks do not fit along x.
INLINE index_t linear_block_index() { return index_t(blockIdx.y) * index_t(gridDim.x) + index_t(blockIdx.x); }

struct ThreadIndex {
  index_t number, image;
  int pack, row, column;
  bool exists;

  // Each item is handled by 2^sharing adjacent threads.
  INLINE explicit ThreadIndex(const ThreadLayout& items, int sharing = 0)
      : number(linear_block_index() * (THREADS >> sharing) + (threadIdx.x >> sharing)),
        image(number),
        exists(number < items.count) {
    const auto split_off = [&](int length, const uint32 (&magic)[2]) {
      const index_t dividend = image;
      image = fast_divide<index_t>(dividend, length, magic);
      return int(dividend - image * length);
    };
    pack = items.channels_last ? split_off(items.packs, items.by_packs) : 0;
    column = split_off(items.columns, items.by_columns), row = split_off(items.rows, items.by_rows);
    if (!items.channels_last) pack = split_off(items.packs, items.by_packs);
  }
};

template <class Steps>
INLINE index_t offset_in(const Steps& array, index_t image, index_t channel, index_t row, index_t column) {
  return image * array.image_step + channel * array.channel_step + row * array.row_step + column * array.column_step;
}

// A pack that stays within its group of `length` channels.
struct GroupPack {
  int group, first, remaining;  // `first` is the pack's first channel within the group

  INLINE GroupPack(int pack, int length) {
    const int packs = (length - 1) / PACK + 1;
    group = pack < packs ? 0 : pack / packs;
    first = (pack - group * packs) * PACK, remaining = length - first;
  }
};

// Loads a pack from a table of the compute type, whose rows are aligned and padded to whole packs.
INLINE Pack load_pack(const real* __restrict__ table) {
  struct alignas(16) Aligned { Pack pack; };
  // Reading ->pack in place would forget the alignment, and load one number at a time.
  const Aligned aligned = *reinterpret_cast<const Aligned*>(table);
  return aligned.pack;
}

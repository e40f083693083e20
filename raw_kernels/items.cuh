// A thread for each pack of channels at each pixel of a batch, in the order of its memory.
#include "blocks.cuh"
#include "results.cuh"
#include "walk.cuh"

struct Items {
  index_t count;
  int packs, rows, columns;
  int channels_last;
  uint32 by_packs[2], by_rows[2], by_columns[2];  // for `divided`
};

// The grid has rows only where there are more blocks than one row can hold.
INLINE index_t own_block() { return index_t(blockIdx.y) * index_t(gridDim.x) + index_t(blockIdx.x); }

struct Item {
  index_t number, image;
  int pack, row, column;
  bool exists;

  // Two to the power `sharing` adjacent threads get the same item.
  INLINE explicit Item(const Items& items, int sharing = 0)
      : number(own_block() * (THREADS >> sharing) + (threadIdx.x >> sharing)),
        image(number),
        exists(number < items.count) {
    const auto take = [&](int length, const uint32 (&magic)[2]) {
      const index_t whole = image;
      image = divided<index_t>(whole, length, magic);
      return int(whole - image * length);
    };
    pack = items.channels_last ? take(items.packs, items.by_packs) : 0;
    column = take(items.columns, items.by_columns), row = take(items.rows, items.by_rows);
    if (!items.channels_last) pack = take(items.packs, items.by_packs);
  }
};

template <class Steps>
INLINE index_t offset_in(const Steps& array, index_t image, index_t channel, index_t row, index_t column) {
  return image * array.image_step + channel * array.channel_step + row * array.row_step + column * array.column_step;
}

// A pack that stays within its group of `length` channels.
struct GroupPack {
  int group, first, remaining;  // `first` counts within the group

  INLINE GroupPack(int pack, int length) {
    const int packs = (length - 1) / PACK + 1;
    group = pack < packs ? 0 : pack / packs;
    first = (pack - group * packs) * PACK, remaining = length - first;
  }
};

// From a table of the compute type whose rows are aligned, and padded to whole packs.
INLINE Pack load_pack(const real* __restrict__ table) {
  struct alignas(16) Aligned { Pack pack; };
  // Reading ->pack in place would forget the alignment, and load one number at a time.
  const Aligned aligned = *reinterpret_cast<const Aligned*>(table);
  return aligned.pack;
}

// A thread for each pack of channels at each pixel of a batch, in the order of its memory.
#include "blocks.cuh"
#include "results.cuh"

struct Items {
  index_t count;
  int packs, rows, columns;
  int channels_last;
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
    const auto take = [&](int length) {
      const index_t whole = image;
      image = whole / length;
      return int(whole - image * length);
    };
    pack = items.channels_last ? take(items.packs) : 0;
    column = take(items.columns), row = take(items.rows);
    if (!items.channels_last) pack = take(items.packs);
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
  return reinterpret_cast<const Aligned*>(table)->pack;
}

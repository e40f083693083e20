// The gradient of unfold.cu, gathered into channels-last sums, so that every run gives the same bits.
//
// Options are those of images.cuh, with DATA the compute type.
#include "columns.cuh"

// A thread owns a pack of channels of one pixel of the sums.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
fold(const real* __restrict__ columns, Columns shape, Window window, Items items, real* sums, Result result) {
  const Item item(items);
  if (!item.exists) return;
  const index_t image = item.image;
  const int pack = item.pack, y = item.row, x = item.column;
  const GroupPack own(pack, shape.channels);
  const index_t at = offset_in(result, image, own.group * shape.channels + own.first, y, x);
  const PackReader reader(columns + own.first, 1, own.remaining);
  Pack sum = PackReader(sums, 1, own.remaining).load(at);
  for_each_window_over(window, y, x, shape.rows, shape.columns, [&](int row, int column, int down, int across) {
    const index_t pixel = (image * shape.rows + row) * shape.columns + column;
    add_weighted(sum, reader.load(tap_in(shape, own.group, pixel, index_t(down) * window.columns + across)), 1);
  });
  store_as<real>(sum, sums, at, result, own.remaining);
}

// col2im, the gradient of unfold.cu. It gathers into channels-last sums, so every run gives the same bits.
//
// Options are those of images.cuh, with DATA the compute type.
#include "convolution/im2col.cuh"

// A thread owns a pack of channels of one pixel of the sums.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
fold(const real* __restrict__ columns, Columns shape, Window window, ThreadLayout items, real* sums,
     ArrayLayout result) {
  const ThreadIndex item(items);
  if (!item.exists) return;
  const index_t image = item.image;
  const int pack = item.pack, y = item.row, x = item.column;
  const GroupPack in_group(pack, shape.channels);
  const index_t at = offset_in(result, image, in_group.group * shape.channels + in_group.first, y, x);
  const PackReader reader(columns + in_group.first, 1, in_group.remaining);
  Pack sum = PackReader(sums, 1, in_group.remaining).load(at);
  for_each_window_over(window, y, x, shape.rows, shape.columns, [&](int row, int column, int ky, int kx) {
    const index_t pixel = (image * shape.rows + row) * shape.columns + column;
    add_weighted(sum, reader.load(tap_offset(shape, in_group.group, pixel, index_t(ky) * window.columns + kx)), 1);
  });
  store_as<real>(sum, sums, at, result, in_group.remaining);
}

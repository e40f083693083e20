// The poolings' gradients, as gathers, so that every run gives the same bits.
//
// Options, in addition to those of images.cuh, where DATA is the type of the result's gradient:
//   METHOD  POOL_MEAN or POOL_MAX_WITH_INDICES
#include "pooling/pooling.cuh"

// A thread owns a pack of channels of one pixel of the input.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
pool_backward(const data_t* __restrict__ grads, Images results, Window window, Divisor divisor,
              const index_t* __restrict__ argmax, Images argmax_layout, ThreadLayout items, void* output,
              ArrayLayout result) {
  const ThreadIndex item(items);
  if (!item.exists) return;
  const index_t image = item.image;
  const int pack = item.pack, y = item.row, x = item.column;
  const int channel = pack * PACK, remaining = results.channels - channel;
  const PackReader reader(grads + offset_in(results, image, channel, 0, 0), results.channel_step, remaining);
  // A mean's dilation is always 1. Telling the compiler so removes the divisions from the loops.
  if (METHOD == POOL_MEAN) window.row_dilation = window.column_dilation = 1;
  Pack sum = {};
  for_each_window_over(window, y, x, results.height, results.width, [&](int row, int column, int, int) {
    const Pack grad = reader.load(offset_in(results, 0, 0, row, column));
    if constexpr (METHOD == POOL_MEAN) {
      add_weighted(sum, grad, 1 / divisor_of(divisor, window, row, column, items.rows, items.columns));
    } else {
      const index_t* max_index = argmax + offset_in(argmax_layout, image, channel, row, column);
#pragma unroll
      for (int c = 0; c < PACK; ++c)
        if ((VECTORED || c < remaining) &&
            max_index[c * argmax_layout.channel_step] == index_t(y) * items.columns + x)
          sum.channel[c] += grad.channel[c];
    }
  });
  store_result(sum, output, offset_in(result, image, channel, y, x), result, remaining);
}

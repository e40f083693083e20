// What the kernels of deformable convolution share. A sample is one tap of one offset group, at one pixel of a block
// of the result. In each kernel, blockDim.x adjacent threads own one sample and split its channels.
#include "convolution/im2col.cuh"
#include "sampling/grids.cuh"

// The input's channels, cut into runs of `length` so that none spans two groups or offset groups.
struct ChannelRuns {
  int length, per_group, per_offset_group;
};

struct BlockGeometry {
  Images images;
  Window window;
  Columns shape;
  ChannelRuns runs;
  index_t samples;
  int first_row, first_column;  // of the block, in the result
  int offset_groups;
};

// The steps and storage types of the offsets and the masks, or of their gradients.
struct DeformationLayout {
  ArrayLayout offsets, masks;
};

// The two pixels that a sample reads along one axis. One that is outside gets the offset of the nearest pixel, which is
// safe to load. A NaN shift puts both outside, with NaN weights.
struct TapPair {
  index_t offset[2];
  real weight[2];
  int inside[2];
};

// The taps at `pixel + shift`. The pixel is added as an integer, so the fraction is as exact far from the origin as
// near it. convolution/cpu/deformation.py does the same.
INLINE TapPair taps_around(int pixel, real shift, int size, index_t step) {
  constexpr real FAR = 2147483648.f;
  const real bounded = fmin(fmax(shift, -FAR), FAR), whole = floor(bounded);
  const real fraction = shift == shift ? bounded - whole : shift;
  TapPair taps = {{}, {1 - fraction, fraction}, {}};
#pragma unroll
  for (int tap = 0; tap < 2; ++tap) {
    const int64 wanted = int64(whole) + pixel + tap, nearest = clamped<int64>(wanted, 0, size - 1);
    taps.offset[tap] = index_t(nearest) * step, taps.inside[tap] = (wanted == nearest) & (shift == shift);
  }
  return taps;
}

struct Sample {
  bool exists;
  index_t image, pixel, number;  // `number` is this sample's index among its pixel's samples
  int row, column, group, tap;   // `group` is the offset group
  real mask;
  TapPair rows, columns;

  // `masks` may be null.
  INLINE Sample(const BlockGeometry& geometry, const void* __restrict__ offsets, const void* __restrict__ masks,
                const DeformationLayout& layout)
      : exists(thread_location() < geometry.samples) {
    const Images& images = geometry.images;
    const Window& window = geometry.window;
    const Columns& shape = geometry.shape;
    const int taps = window.rows * window.columns;
    const index_t index = at_most(thread_location(), geometry.samples - 1);
    pixel = index / (index_t(taps) * geometry.offset_groups), number = index - pixel * taps * geometry.offset_groups;
    group = int(number / taps), tap = int(number - index_t(group) * taps);
    const index_t line = pixel / shape.columns;
    image = line / shape.rows, row = int(line - image * shape.rows), column = int(pixel - line * shape.columns);

    const index_t at = pixel_offset(layout.offsets, 2 * number);
    const int y = (geometry.first_row + row) * window.row_stride - window.top +
                  tap / window.columns * window.row_dilation;
    const int x = (geometry.first_column + column) * window.column_stride - window.left +
                  tap % window.columns * window.column_dilation;
    const int storage = layout.offsets.storage;
    rows = taps_around(y, load_as<real>(offsets, storage, at), images.height, images.row_step);
    columns = taps_around(x, load_as<real>(offsets, storage, at + layout.offsets.channel_step), images.width,
                          images.column_step);
    mask = masks ? load_as<real>(masks, layout.masks.storage, pixel_offset(layout.masks, number)) : 1;
  }

  // The offset of `channel` at this sample's pixel, in the offsets, the masks or a gradient of either.
  INLINE index_t pixel_offset(const ArrayLayout& array, index_t channel) const {
    return offset_in(array, image, channel, row, column);
  }

  // The sample's four pixels are numbered row by row. A weight includes the mask.
  INLINE index_t offset(int corner) const { return rows.offset[corner / 2] + columns.offset[corner % 2]; }
  INLINE bool is_inside(int corner) const { return rows.inside[corner / 2] & columns.inside[corner % 2]; }
  INLINE real weight(int corner) const { return rows.weight[corner / 2] * mask * columns.weight[corner % 2]; }

  // Calls visit(channel, offset in the columns, channels left in the run) for each WIDTH channels of this thread.
  template <int WIDTH, class Visit> INLINE void for_each(const BlockGeometry& geometry, Visit visit) const {
    const ChannelRuns& runs = geometry.runs;
    const int first_run = group * runs.per_offset_group;
    int weight_group = first_run / runs.per_group, run_in_group = first_run - weight_group * runs.per_group;
#pragma unroll 1
    for (int run = first_run; run < first_run + runs.per_offset_group; ++run) {
      const index_t start = tap_offset(geometry.shape, weight_group, pixel, tap) + run_in_group * runs.length;
#pragma unroll 1
      for (index_t at = threadIdx.x * WIDTH; at < runs.length; at += blockDim.x * WIDTH)
        visit(run * runs.length + at, start + at, int(runs.length - at));
      if (++run_in_group == runs.per_group) run_in_group = 0, ++weight_group;
    }
  }
};

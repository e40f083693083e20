// What the kernels of deformable convolution share. In each, a thread owns one tap of one offset group
// of one pixel of a block, and blockDim.x threads share its channels.
#include "columns.cuh"
#include "grids.cuh"

// The channels are cut into runs, wherever a group or an offset group ends.
struct Job {
  index_t samples;
  int first_row, first_column, offset_groups;
  int run_length, runs_per_group, runs_per_offset_group;
};

struct Sample {
  bool exists;
  index_t image, pixel, number;  // `number` counts a pixel's samples
  int row, column, group, tap;
  real mask;
  Taps<BILINEAR> rows, columns;

  // `masks` may be null.
  INLINE Sample(const Job& job, const Window& window, const Columns& shape, const Images& images,
                const void* __restrict__ offsets, const Result& offset, const void* __restrict__ masks,
                const Result& masking)
      : exists(own_location() < job.samples) {
    const int taps = window.rows * window.columns;
    const index_t own = at_most(own_location(), job.samples - 1);
    pixel = own / (index_t(taps) * job.offset_groups), number = own - pixel * taps * job.offset_groups;
    group = int(number / taps), tap = int(number - index_t(group) * taps);
    const index_t line = pixel / shape.columns;
    image = line / shape.rows, row = int(line - image * shape.rows), column = int(pixel - line * shape.columns);

    const index_t at = place_in(offset, 2 * number);
    const int y = (job.first_row + row) * window.row_stride - window.top + tap / window.columns * window.row_dilation;
    const int x = (job.first_column + column) * window.column_stride - window.left +
                  tap % window.columns * window.column_dilation;
    const Axes axes = {{images.width, images.height}, {images.column_step, images.row_step}, {1, 1}, 0, 0, ZEROS, 0};
    rows = place_taps<BILINEAR, 1>(real(y) + load_as<real>(offsets, offset.storage, at), axes);
    columns = place_taps<BILINEAR, 0>(real(x) + load_as<real>(offsets, offset.storage, at + offset.channel_step), axes);
    mask = masks ? load_as<real>(masks, masking.storage, place_in(masking, number)) : 1;
  }

  INLINE index_t place_in(const Result& array, index_t channel) const {
    return offset_in(array, image, channel, row, column);
  }

  // Of the four corners, row by row.
  INLINE index_t offset(int corner) const { return rows.offset[corner / 2] + columns.offset[corner % 2]; }
  INLINE bool is_inside(int corner) const { return rows.inside[corner / 2] & columns.inside[corner % 2]; }
  INLINE real weight(int corner) const { return rows.weight[corner / 2] * mask * columns.weight[corner % 2]; }

  // Calls visit(channel, place in the columns, channels left in the run) for this thread's share.
  template <int WIDTH, class Visit> INLINE void for_each(const Job& job, const Columns& shape, Visit visit) const {
    const int first_run = group * job.runs_per_offset_group;
    int own_group = first_run / job.runs_per_group, own_run = first_run - own_group * job.runs_per_group;
#pragma unroll 1
    for (int run = first_run; run < first_run + job.runs_per_offset_group; ++run) {
      const index_t start = tap_in(shape, own_group, pixel, tap) + own_run * job.run_length;
#pragma unroll 1
      for (index_t at = threadIdx.x * WIDTH; at < job.run_length; at += blockDim.x * WIDTH)
        visit(run * job.run_length + at, start + at, int(job.run_length - at));
      if (++own_run == job.runs_per_group) own_run = 0, ++own_group;
    }
  }
};

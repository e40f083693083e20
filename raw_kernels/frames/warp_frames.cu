// warp of a list, of NV12, or by indices. A plain batch takes sampling/warp.cu, which gives the same values.
//
// Options, besides those of frames.cuh:
//   TAPS  NEAREST, BILINEAR or BICUBIC
#include "frames/frames.cuh"
#include "sampling/pixel_transform.cuh"
#include "sampling/projection.cuh"

struct Selection {
  int64 index_step;
  int first_result, padding, has_transform;
};

// A thread owns one location of the result blockIdx.z.
extern "C" __global__ void __launch_bounds__(THREADS, IS_WIDE ? 1 : 3)
warp_frames(FrameAddresses addresses, FrameLayouts layouts, const int64* __restrict__ indices, Selection selection,
            PixelTransform transform, const real* __restrict__ table, void* __restrict__ output,
            ResultLayout output_layout, const real* __restrict__ matrix_table, Matrices matrices) {
  const auto& [steps, locations] = output_layout;
  const int result = selection.first_result + blockIdx.z;
  const int image = indices ? checked_image(indices[result * selection.index_step], layouts) : layouts.total > 1 ? result : 0;
  if (thread_location() >= locations.count || !is_in_launch(image, layouts)) return;
  const RowColumn place(thread_location(), locations);
  const Frame frame = frame_of(image, addresses, layouts);
  // With steps of 1, the taps' offsets are their rows and columns.
  const Axes axes = {{at_least(frame.width, 1), at_least(frame.height, 1), 1}, {1, 1, 0}, {1, 1, 1}, 0, 0, selection.padding, 0};
  Stencil<TAPS, 2> taps(project(Matrix(matrices, matrix_table, result), place), axes);
  const real outside = image < 0 ? 1 : selection.padding == ZEROS ? 1 - taps.inside_weight() : 0;
  // A 64-bit counter would spill gfx90a's scalar registers. The loop ends before its last step, which could overflow.
#pragma unroll 1
  for (int channel = 0;; channel += PACK) {
    Pack total = filled_pack(image == BAD_IMAGE ? not_a_number() : 0);
    if (image >= 0)
      taps.for_each_column([&](index_t column, int is_inside) {
        Pack sum = filled_pack(0);
#pragma unroll
        for (int y = 0; y < TAPS; ++y)
          add_weighted(sum, frame.load(channel, taps.rows.offset[y], column, is_inside & taps.rows.inside[y]),
                       taps.rows.weight[y]);
        add_weighted(total, sum, taps.column_weight());
      });
    if (selection.has_transform) apply_transform(total, outside, transform, table, channel, layouts.channels);
    store_result(total, output, place.offset_in(steps, result) + channel * steps.channel_step, steps,
                 layouts.channels - channel);
    if (layouts.channels - channel <= PACK) break;
  }
}

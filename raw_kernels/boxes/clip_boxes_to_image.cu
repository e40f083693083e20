// Clipping boxes to an image. The one option is BOX, from axis_aligned.cuh.
#include "boxes/per_box.cuh"

// A thread owns one box at a time.
extern "C" __global__ void __launch_bounds__(THREADS)
clip_boxes_to_image(const box_t* __restrict__ boxes, BoxLayout layout, int64 count, box_t* __restrict__ out,
                    real height, real width) {
  // Given a NaN, at_most and at_least return their second argument, so a NaN coordinate is kept.
  const auto clipped = [](real coordinate, real edge) { return at_most(edge, at_least<real>(0, coordinate)); };
  for_each_box(boxes, layout, count, [&](const box_t* box, int64 index) {
    const Point low = read_point(box, layout, 0), high = read_point(box, layout, 2);
    write_point(out + 4 * index, {clipped(low.x, width), clipped(low.y, height)});
    write_point(out + 4 * index + 2, {clipped(high.x, width), clipped(high.y, height)});
  });
}

// The areas of boxes. The one option is BOX, from axis_aligned.cuh.
#include "boxes/per_box.cuh"

// A thread owns one box at a time.
extern "C" __global__ void __launch_bounds__(THREADS)
box_area(const box_t* __restrict__ boxes, BoxLayout layout, int64 count, real* __restrict__ out) {
  for_each_box(boxes, layout, count, [&](const box_t* box, int64 index) {
    const Point first = read_point(box, layout, 0), second = read_point(box, layout, 2);
    if (layout.format == XYXYXYXY) {
      out[index] = fabs(cross(read_point(box, layout, 4) - first, read_point(box, layout, 6) - second)) * 0.5f;
    } else {
      const Point size = layout.format == XYXY ? second - first : second;
      out[index] = size.x * size.y;
    }
  });
}

// Marks the boxes that are large enough. The one option is BOX, from axis_aligned.cuh.
#include "boxes/per_box.cuh"

// A thread owns one box at a time.
extern "C" __global__ void __launch_bounds__(THREADS)
remove_small_boxes(const box_t* __restrict__ boxes, BoxLayout layout, int64 count, uint8* __restrict__ is_large,
                   real min_size) {
  for_each_box(boxes, layout, count, [&](const box_t* box, int64 index) {
    const Point size = read_point(box, layout, 2) - read_point(box, layout, 0);
    is_large[index] = size.x >= min_size && size.y >= min_size;
  });
}

// For kernels in which a thread owns one box at a time.
#include "common/block_size.cuh"
#include "boxes/axis_aligned.cuh"

// Calls work(box, index) for this thread's share of `count` boxes.
template <class Work> INLINE void for_each_box(const box_t* boxes, const BoxLayout& layout, int64 count, Work work) {
  for (int64 index = int64(blockIdx.x) * THREADS + threadIdx.x; index < count; index += int64(gridDim.x) * THREADS)
    work(boxes + index * layout.box_step, index);
}

INLINE void write_point(box_t* columns, Point point) {
  columns[0] = narrow<box_t>(point.x);
  columns[1] = narrow<box_t>(point.y);
}

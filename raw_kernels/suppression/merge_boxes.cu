// Merging xyxy boxes into those that nms.cu kept. The options are those of any_format.cuh.
//
// `weights` is null for a union, and `labels` if there are none.
#include "boxes/any_format.cuh"
#include "common/block_size.cuh"
#include "common/storage.cuh"

constexpr int BAD_WEIGHT = -1;  // in the place of a box's group, and then of the number of groups

struct MergeLayout {
  BoxLayout boxes;
  int64 weight_step;  // in elements
  int weight_storage, length;
};

INLINE real weight_of(const void* __restrict__ weights, const MergeLayout& layout, int64 index) {
  return load_as<real>(weights, layout.weight_storage, index * layout.weight_step);
}

// A thread owns one box, and finds the first kept box that is the box itself or overlaps it. The block holds a tile
// of kept boxes in shared memory at a time.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
find_groups(const box_t* __restrict__ boxes, const void* __restrict__ weights, const int64* __restrict__ labels,
            MergeLayout layout, int metric, real threshold, const int64* __restrict__ kept,
            const int* __restrict__ kept_count, int64* __restrict__ groups) {
  __shared__ Shape tile_shapes[THREADS];
  __shared__ int64 tile_labels[THREADS];
  __shared__ int tile_indices[THREADS];
  const int64 own = int64(blockIdx.x) * THREADS + threadIdx.x;
  const int index = int(at_most<int64>(own, layout.length - 1));
  const Shape shape = read_shape(boxes + index * layout.boxes.box_step, layout.boxes);
  const int64 label = labels ? labels[index] : 0;
  const uint32 rows = *kept_count;
  int group = -1;
#pragma unroll 1
  for (uint32 first = 0; first < rows; first += THREADS) {
    const int count = at_most<int>(rows - first, THREADS);
    if (int(threadIdx.x) < count) {
      const int64 other = kept[first + threadIdx.x];
      tile_shapes[threadIdx.x] = read_shape(boxes + other * layout.boxes.box_step, layout.boxes);
      tile_labels[threadIdx.x] = labels ? labels[other] : 0, tile_indices[threadIdx.x] = int(other);
    }
    __syncthreads();
#pragma unroll 1
    for (int other = 0; group < 0 && other < count; ++other)
      if (tile_indices[other] == index ||
          (tile_labels[other] == label && overlaps_above(tile_shapes[other], shape, metric, threshold)))
        group = first + other;
    if (!__syncthreads_or(group < 0)) break;
  }
  const real weight = weights ? weight_of(weights, layout, index) : 0;
  if (own < layout.length) groups[own] = weight >= 0 && is_finite(weight) ? group : BAD_WEIGHT;
}

// 32 adjacent threads own one group at a time, and each looks at every 32nd box. So a sum has one fixed order.
//
// A mean is the kept box plus the mean offset from it, so that a box on its own stays as it is.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
merge_groups(const box_t* __restrict__ boxes, const void* __restrict__ weights, MergeLayout layout,
             const int64* __restrict__ kept, const int* __restrict__ kept_count, const int64* __restrict__ groups,
             box_t* __restrict__ merged, int* __restrict__ merged_count) {
  constexpr int GROUPS_PER_BLOCK = THREADS / 32;
  const uint32 rows = *kept_count, lane = threadIdx.x % 32;
  for (uint32 first = blockIdx.x * GROUPS_PER_BLOCK; first < rows; first += gridDim.x * GROUPS_PER_BLOCK) {
    const uint32 row = first + threadIdx.x / 32;
    const int64 best = kept[at_most(row, rows - 1)];
    const auto edge_of = [&](int64 index, int column) {
      return widen(boxes[index * layout.boxes.box_step + column * layout.boxes.column_step]);
    };
    // Folds in an edge for a union, or a weighted offset for a mean.
    const auto combined = [&](real so_far, real value, int column) {
      return weights ? so_far + value : column < 2 ? at_most(value, so_far) : at_least(value, so_far);
    };
    real start[4], values[4], total = 0;
#pragma unroll
    for (int column = 0; column < 4; ++column)
      start[column] = edge_of(best, column), values[column] = weights ? 0 : start[column];
    bool has_bad_weight = false;
#pragma unroll 2
    for (uint32 index = lane; index < uint32(layout.length); index += 32) {
      const int64 group = groups[index];
      has_bad_weight |= group == BAD_WEIGHT;
      if (group != row) continue;
      const real weight = weights ? weight_of(weights, layout, index) : 0;
      total += weight;
      if (index == best) continue;
#pragma unroll
      for (int column = 0; column < 4; ++column) {
        const real edge = edge_of(index, column);
        values[column] = combined(values[column], weights ? weight * (edge - start[column]) : edge, column);
      }
    }
#pragma unroll
    for (int flip = 16; flip; flip /= 2) {
      total += shuffle_xor(total, flip);
#pragma unroll
      for (int column = 0; column < 4; ++column)
        values[column] = combined(values[column], shuffle_xor(values[column], flip), column);
    }
    has_bad_weight = ballot_32(has_bad_weight);
    if (lane || row >= rows) continue;
    if (row == 0) *merged_count = has_bad_weight ? BAD_WEIGHT : int(rows);
#pragma unroll
    for (int column = 0; column < 4; ++column) {
      const real mean = start[column] + (total > 0 ? values[column] / total : 0);
      merged[4 * int64(row) + column] = narrow<box_t>(weights ? mean : values[column]);
    }
  }
}

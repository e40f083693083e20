// Grids from affine matrices, and the matrices' gradient. blockIdx.y picks the matrix.
//
// Options:
//   REAL  the compute type
//   DIMS  2 or 3
#include "common/block_size.cuh"
#include "common/fast_division.cuh"

using real = REAL;

constexpr int ENTRIES = DIMS * (DIMS + 1);

// A volume's depth is merged into its rows: rows = depth * height.
struct GridShape {
  int64 rows;
  int depth, height, width, align_corners;
};

// The steps of an [N, rows, columns, DIMS] gradient, or of [N, DIMS, DIMS + 1] matrices, which have no `axis_step`.
struct Steps {
  int64 image_step, row_step, column_step, axis_step;
};

// Calls visit(row, column, homogeneous coordinates) for this thread's share of the locations.
template <class Visit> INLINE void for_each_location(const GridShape& shape, Visit visit) {
  const auto centre_of = [&](real pixel, int size) {
    return (pixel + pixel - real(size - 1)) / real(at_least(size - shape.align_corners, 1));
  };
  const int stride = gridDim.x * THREADS;
  Walk walk(int64(blockIdx.x) * THREADS + threadIdx.x, stride, shape.width);
  Walk layers(walk.line, stride / shape.width, shape.height);
#pragma unroll 1
  for (; walk.line < shape.rows; layers.step(walk.step())) {
    real point[DIMS + 1] = {centre_of(real(walk.place), shape.width),
                            centre_of(real(int(DIMS == 3 ? layers.place : walk.line)), shape.height),
                            centre_of(real(int(layers.line)), shape.depth)};
    point[DIMS] = 1;
    visit(walk.line, int64(walk.place), point);
  }
}

struct alignas(DIMS == 2 ? 2 * sizeof(real) : sizeof(real)) Coordinates { real axis[DIMS]; };

// A thread owns one location at a time.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
affine_grid(const real* __restrict__ theta, Steps steps, GridShape shape, int first_image, real* __restrict__ grid) {
  const int64 image = first_image + int64(blockIdx.y);
  real matrix[DIMS][DIMS + 1];
#pragma unroll
  for (int at = 0; at < ENTRIES; ++at)
    matrix[at / (DIMS + 1)][at % (DIMS + 1)] =
        theta[image * steps.image_step + at / (DIMS + 1) * steps.row_step + at % (DIMS + 1) * steps.column_step];
  for_each_location(shape, [&](int64 row, int64 column, const real* point) {
    Coordinates mapped;
#pragma unroll
    for (int axis = 0; axis < DIMS; ++axis) {
      mapped.axis[axis] = matrix[axis][DIMS];
#pragma unroll
      for (int term = DIMS - 1; term >= 0; --term)
        mapped.axis[axis] = fma(matrix[axis][term], point[term], mapped.axis[axis]);
    }
    reinterpret_cast<Coordinates*>(grid)[(image * shape.rows + row) * shape.width + column] = mapped;
  });
}

// Sums each matrix entry over the block's threads, in a fixed order, and writes the totals to `out`.
INLINE void sum_over_block(real (&sums)[ENTRIES], real* __restrict__ out) {
  __shared__ real parts[THREADS / 32][ENTRIES];
#pragma unroll
  for (int at = 0; at < ENTRIES; ++at) {
#pragma unroll
    for (int flip = 16; flip; flip /= 2) sums[at] += shuffle_xor(sums[at], flip);
    if (threadIdx.x % 32 == 0) parts[threadIdx.x / 32][at] = sums[at];
  }
  __syncthreads();
  if (threadIdx.x >= ENTRIES) return;
  real total = 0;
  for (int part = 0; part < THREADS / 32; ++part) total += parts[part][threadIdx.x];
  out[threadIdx.x] = total;
}

// A block sums its locations into its own row of [N, gridDim.x, ENTRIES] `partial`.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
sum_locations(const real* __restrict__ grads, Steps steps, GridShape shape, int first_image,
              real* __restrict__ partial) {
  const int64 image = first_image + int64(blockIdx.y);
  real sums[ENTRIES] = {};
  for_each_location(shape, [&](int64 row, int64 column, const real* point) {
    const real* grad = grads + image * steps.image_step + row * steps.row_step + column * steps.column_step;
#pragma unroll
    for (int at = 0; at < ENTRIES; ++at)
      sums[at] = fma(grad[at / (DIMS + 1) * steps.axis_step], point[at % (DIMS + 1)], sums[at]);
  });
  sum_over_block(sums, partial + (image * gridDim.x + blockIdx.x) * ENTRIES);
}

// A block sums one matrix's `rows` of `partial`.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
sum_blocks(const real* __restrict__ partial, int rows, real* __restrict__ gradient) {
  real sums[ENTRIES] = {};
  struct alignas(ENTRIES % 4 ? 8 : 16) Row { real entry[ENTRIES]; };
  for (int row = threadIdx.x; row < rows; row += THREADS) {
    const Row block_sums = reinterpret_cast<const Row*>(partial)[int64(blockIdx.x) * rows + row];
#pragma unroll
    for (int at = 0; at < ENTRIES; ++at) sums[at] += block_sums.entry[at];
  }
  sum_over_block(sums, gradient + int64(blockIdx.x) * ENTRIES);
}

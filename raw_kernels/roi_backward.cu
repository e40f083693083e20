// Every region op's backward, as atomic adds into a zeroed gradient of the compute type.
//
// The options are those of regions.cuh, with DATA for grad_output and, under MAX, for the input.
#include "footprints.cuh"

constexpr int THREADS = 256;

// Which regions a level serves, and how threads share its channels.
struct Job {
  real scale, least_area, area_limit;
  int regions;
  int lane_bits;  // 2^lane_bits adjacent threads take adjacent channels, and each takes PACK such runs
  int groups;     // of that many channels
  int window_side, windows_down, windows_across;
};

struct Arrays {
  const data_t* grads;
  const data_t* input;
  real* gradient;
  Images from, source, target;  // of those three
  Bins bins;
  Job job;

  INLINE bool serves(const Region& region) const {
    const real area = region.area();
    return region.reads && !(area < job.least_area || area >= job.area_limit);
  }

  // Adds one bin's gradient, for the PACK channels from `channel` on, within `window`.
  INLINE void add_bin(const Footprint& footprint, int number, int image, int row, int column, index_t channel,
                      Window window) const {
    const int lanes = 1 << job.lane_bits, count = int((from.channels - channel + lanes - 1) >> job.lane_bits);
    const index_t first = number * from.image_step + channel * from.channel_step;
    const Pack grad = PackReader(grads + first, lanes * from.channel_step, count)
                          .load(row * from.row_step + column * from.column_step);
    const index_t own = bins.group > 1 ? channel * bins.group + index_t(row) * bins.columns + column : channel;
    real* planes = gradient + image * target.image_step + own * target.channel_step;
    const int64 plane_step = int64(lanes) * bins.group * target.channel_step;
    const auto add = [&](int c, int y, int x, real value) {
      if (c < count) atomicAdd(planes + c * plane_step + (y * target.row_step + x * target.column_step), value);
    };
#if METHOD == MAX
    const PackReader pixels(input + image * source.image_step + channel * source.channel_step,
                            lanes * source.channel_step, count);
    Pack best = filled_pack(-infinity());
    int ys[PACK] = {-1, -1, -1, -1}, xs[PACK] = {};
    const auto compare = [&](int y, int x, real) {
      const Pack pixel = pixels.load(y * source.row_step + x * source.column_step);
#pragma unroll
      for (int c = 0; c < PACK; ++c)
        if (pixel.channel[c] > best.channel[c]) best.channel[c] = pixel.channel[c], ys[c] = y, xs[c] = x;
    };
    footprint.for_each_pixel(row, column, {0, target.height, 0, target.width}, compare, [] {});
#pragma unroll
    for (int c = 0; c < PACK; ++c)
      if (window.holds(ys[c], xs[c])) add(c, ys[c], xs[c], grad.channel[c]);
#else
    const auto spread = [&](int y, int x, real weight) {
      if (!window.holds(y, x)) return;
#pragma unroll
      for (int c = 0; c < PACK; ++c) add(c, y, x, grad.channel[c] * weight);
    };
    footprint.for_each_pixel(row, column, window, spread, [] {});
#endif
  }
};

// A block owns one region, and a thread one pack of channels of one bin at a time.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
by_regions(const data_t* grads, Images from, const data_t* input, Images source, const real* corners, Boxes boxes,
           Bins bins, Job job, int first_region, real* gradient, Images target) {
  __shared__ Arrays arrays;  // as parameters, all this would be held in AMD's few scalar registers
  if (threadIdx.x == 0) arrays = {grads, input, gradient, from, source, target, bins, job};
  __syncthreads();
  const int number = first_region + int(blockIdx.x);
  const Region region = read_region(corners, boxes, number, target.batch);
  if (!arrays.serves(region)) return;
  const Footprint footprint(region, job.scale, bins, target.height, target.width);
  const index_t locations = index_t(bins.rows) * bins.columns, lane = threadIdx.x & ((1 << job.lane_bits) - 1);
  const index_t stride = index_t(gridDim.y * THREADS >> job.lane_bits);
#pragma unroll 1
  for (index_t item = (blockIdx.y * THREADS + threadIdx.x) >> job.lane_bits;; item += stride) {
    const index_t group = item / locations, location = item - group * locations;
    const index_t channel = (group * PACK << job.lane_bits) + lane;
    if (channel >= from.channels) break;
    const int row = int(location / bins.columns), column = int(location - index_t(row) * bins.columns);
    arrays.add_bin(footprint, number, region.image, row, column, channel, {0, target.height, 0, target.width});
  }
}

// The deterministic order. A thread owns one pack of channels of one window of one image, and takes
// the regions in turn. Its adds are atomic only so that it need not wait for them.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
by_windows(const data_t* grads, Images from, const data_t* input, Images source, const real* corners, Boxes boxes,
           Bins bins, Job job, real* gradient, Images target) {
  __shared__ Arrays arrays;
  if (threadIdx.x == 0) arrays = {grads, input, gradient, from, source, target, bins, job};
  __syncthreads();
  int64 rest = (int64(blockIdx.x) * THREADS + threadIdx.x) >> job.lane_bits;
  const auto next_digit = [&](int base) {
    const int digit = int(rest % base);
    rest /= base;
    return digit;
  };
  const int64 channel = (int64(next_digit(job.groups)) * PACK << job.lane_bits) + (threadIdx.x & ((1 << job.lane_bits) - 1));
  const int left = next_digit(job.windows_across) * job.window_side, top = next_digit(job.windows_down) * job.window_side;
  if (rest >= target.batch || channel >= from.channels) return;
  const int image = int(rest);
  const Window window = {top, top + at_most(target.height - top, job.window_side), left,
                         left + at_most(target.width - left, job.window_side)};

  const int first = image * boxes.per_image, last = boxes.per_image ? first + boxes.per_image : job.regions;
#pragma unroll 1
  for (int number = first; number < last; ++number) {
    const Region region = read_region(corners, boxes, number, arrays.target.batch);
    if (region.image != image || !arrays.serves(region)) continue;
    const Bins& cut = arrays.bins;
    const Footprint footprint(region, arrays.job.scale, cut, arrays.target.height, arrays.target.width);
    const Range rows = footprint.rows_near(window), columns = footprint.columns_near(window);
    if (!(reaches(footprint.down, 0, cut.rows, rows) && reaches(footprint.across, 0, cut.columns, columns))) continue;
#pragma unroll 1
    for (int row = 0; row < cut.rows; ++row) {
      const int end = reaches(footprint.down, row, row + 1, rows) ? cut.columns : 0;
#pragma unroll 1
      for (int column = 0; column < end; ++column)
        if (reaches(footprint.across, column, column + 1, columns))
          arrays.add_bin(footprint, number, image, row, column, index_t(channel), window);
    }
  }
}

// Every region op's backward, as atomic adds into a zeroed gradient of the compute type.
//
// The options are those of regions.cuh, with DATA for grad_output and, under MAX, for the input.
#include "blocks.cuh"
#include "pixel_taps.cuh"
#include "walk.cuh"

// Which regions a level serves, and how threads share its channels.
struct Job {
  real scale, least_area, area_limit;
  int regions;
  int lane_bits;  // 2^lane_bits adjacent threads take adjacent channels, and each takes PACK such runs
  int groups;     // of that many channels
  int window_side, windows_down, windows_across;
};

// How the arrays lie. Their addresses stay parameters: out of shared memory they would be generic
// pointers, on which a thread must wait for each atomic.
struct Plan {
  Images from, source, target;  // grad_output, the input and the gradient
  Bins bins;
  Job job;

  INLINE bool serves(const Region& region) const {
    const real area = region.area();
    return region.reads && !(area < job.least_area || area >= job.area_limit);
  }
};

// One bin of PACK channels, which are as far apart as there are lanes.
struct Item {
  const Plan& plan;
  int number, image, row, column;
  index_t channel;

  INLINE int lanes() const { return 1 << plan.job.lane_bits; }
  INLINE int count() const { return int((plan.from.channels - channel + lanes() - 1) >> plan.job.lane_bits); }

  INLINE PackReader reader_of(const data_t* __restrict__ grads) const {
    const Images& from = plan.from;
    return {grads + (number * from.image_step + channel * from.channel_step), lanes() * from.channel_step, count()};
  }

  INLINE Pack read(const data_t* __restrict__ grads) const {
    return reader_of(grads).load(row * plan.from.row_step + column * plan.from.column_step);
  }

  // Gives add(c, offset, value), which adds to a pixel of the pack's channel c.
  INLINE auto adder(real* gradient) const {
    const Bins& bins = plan.bins;
    const index_t own = bins.group > 1 ? channel * bins.group + index_t(row) * bins.columns + column : channel;
    real* planes = gradient + (image * plan.target.image_step + own * plan.target.channel_step);
    const int64 step = int64(lanes()) * bins.group * plan.target.channel_step;
    return [planes, step, channels = count()](int c, index_t offset, real value) {
      if (c < channels) atomicAdd(planes + c * step + offset, value);
    };
  }

  // Shares the bin's gradient among its pixels within `window`.
  INLINE void spread(const data_t* __restrict__ grads, const Footprint& footprint, Window window,
                     real* gradient) const {
    const Pack grad = read(grads);
    const auto add = adder(gradient);
    const index_t row_step = plan.target.row_step, column_step = plan.target.column_step;
    const auto visit = [&](int y, int x, real weight) {
      if (!window.holds(y, x)) return;
#pragma unroll
      for (int c = 0; c < PACK; ++c) add(c, y * row_step + x * column_step, grad.channel[c] * weight);
    };
    footprint.for_each_pixel(row, column, window, visit, [] {});
  }

  // For each channel, the row and column of the first maximum, or -1.
  struct alignas(16) Maxima {
    int y[PACK], x[PACK];
  };

  INLINE Maxima find_maxima(const data_t* __restrict__ input, const Footprint& footprint) const {
    const Images& source = plan.source;
    const PackReader pixels(input + (image * source.image_step + channel * source.channel_step),
                            lanes() * source.channel_step, count());
    Pack best = filled_pack(-infinity());
    Maxima found = {{-1, -1, -1, -1}, {}};
    const auto compare = [&](int y, int x, real) {
      const Pack pixel = pixels.load(y * source.row_step + x * source.column_step);
#pragma unroll
      for (int c = 0; c < PACK; ++c)
        if (pixel.channel[c] > best.channel[c]) best.channel[c] = pixel.channel[c], found.y[c] = y, found.x[c] = x;
    };
    footprint.for_each_pixel(row, column, {0, source.height, 0, source.width}, compare, [] {});
    return found;
  }

  INLINE Maxima& slot_in(int* maxima) const {
    const int64 bin = (int64(number) * plan.bins.rows + row) * plan.bins.columns + column;
    const int64 pack = (channel / PACK & -index_t(lanes())) + (channel & (lanes() - 1));
    return reinterpret_cast<Maxima*>(maxima)[(bin * plan.job.groups << plan.job.lane_bits) + pack];
  }

  INLINE void give_to(Maxima found, const data_t* __restrict__ grads, Window window, real* gradient) const {
    const Pack grad = read(grads);
    const auto add = adder(gradient);
#pragma unroll
    for (int c = 0; c < PACK; ++c)
      if (window.holds(found.y[c], found.x[c]))
        add(c, found.y[c] * plan.target.row_step + found.x[c] * plan.target.column_step, grad.channel[c]);
  }
};

// A thread sums the bins that read one pixel, for one pack of channels at a time, and adds once. Its
// neighbours take the next channels or the next columns, so their adds share sectors.
INLINE void gather(const Plan& plan, const PixelTaps& table, int number, int image, const data_t* __restrict__ grads,
                   real* gradient) {
  const int lane_bits = plan.job.lane_bits, lane = threadIdx.x & ((1 << lane_bits) - 1);
  const int width = table.pixel_count[1];
  const Reciprocal by_width(width);
  Walk walk((blockIdx.y * THREADS + threadIdx.x) >> lane_bits, gridDim.y * THREADS >> lane_bits,
            table.pixel_count[0] * width);
#pragma unroll 1
  for (int64 channel; (channel = (walk.line * PACK << lane_bits) + lane) < plan.from.channels; walk.step()) {
    const Item own = {plan, number, image, 0, 0, index_t(channel)};
    const PackReader bins = own.reader_of(grads);
    const int y = by_width.divide(walk.place), x = walk.place - y * width;
    const int top = table.starts[0][y], bottom = table.starts[0][y + 1];
    const int left = table.starts[1][x], right = table.starts[1][x + 1];
    Pack total = {};
#pragma unroll 1
    for (int down = top; down < bottom; ++down) {
      const auto row = table.taps[0][down];
#pragma unroll 1
      for (int across = left; across < right; ++across) {
        const auto column = table.taps[1][across];
        add_weighted(total, bins.load(row.bin * plan.from.row_step + column.bin * plan.from.column_step),
                     row.weight * column.weight);
      }
    }
    const auto add = own.adder(gradient);
    const index_t pixel =
        table.taps[0][top].pixel * plan.target.row_step + table.taps[1][left].pixel * plan.target.column_step;
#pragma unroll
    for (int c = 0; c < PACK; ++c) add(c, pixel, total.channel[c]);
  }
}

// A block owns one region. Where it cannot gather, a thread owns one pack of channels of one bin at a
// time. Given `maxima`, it only notes those, for by_windows: each window of a large bin would otherwise
// search all of it.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
by_regions(const data_t* __restrict__ grads, Images from, const data_t* __restrict__ input, Images source,
           const real* corners, Boxes boxes, Bins bins, Job job, int first_region, int* maxima, real* gradient,
           Images target) {
  const Plan given = {from, source, target, bins, job};
  const Plan& plan = seldom_read(given);
  __syncthreads();
  const int number = first_region + int(blockIdx.x);
  const Region region = read_region(corners, boxes, number, target.batch);
  if (!plan.serves(region)) return;
  const Footprint footprint(region, job.scale, bins, target.height, target.width);
#if METHOD == ALIGN
  __shared__ PixelTaps table;
  if (bins.group == 1 && table.build(footprint, bins))
    return gather(plan, table, number, region.image, grads, gradient);
#endif
  const index_t locations = index_t(bins.rows) * bins.columns, lane = threadIdx.x & ((1 << job.lane_bits) - 1);
  const index_t stride = index_t(gridDim.y * THREADS >> job.lane_bits);
#pragma unroll 1
  for (index_t item = (blockIdx.y * THREADS + threadIdx.x) >> job.lane_bits;; item += stride) {
    const index_t group = item / locations, location = item - group * locations;
    const index_t channel = (group * PACK << job.lane_bits) + lane;
    if (channel >= from.channels) break;
    const int row = int(location / bins.columns), column = int(location - index_t(row) * bins.columns);
    const Item own = {plan, number, region.image, row, column, channel};
    const Window whole = {0, target.height, 0, target.width};
    if constexpr (METHOD != MAX) own.spread(grads, footprint, whole, gradient);
    else if (const auto found = own.find_maxima(input, footprint); maxima) own.slot_in(maxima) = found;
    else own.give_to(found, grads, whole, gradient);
  }
}

// The deterministic order. A thread owns one pack of channels of one window of one image, and takes
// the regions in turn. Its adds are atomic only so that it need not wait for them.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
by_windows(const data_t* __restrict__ grads, Images from, const real* corners, Boxes boxes,
           Bins bins, Job job, int* maxima, real* gradient, Images target) {
  const Plan given = {from, {}, target, bins, job};
  const Plan& plan = seldom_read(given);
  const Boxes& box_layout = seldom_read(boxes);
  __syncthreads();
  int64 rest = (int64(blockIdx.x) * THREADS + threadIdx.x) >> job.lane_bits;
  const auto next_digit = [&](int base) {
    const int digit = int(rest % base);
    rest /= base;
    return digit;
  };
  const int lane = threadIdx.x & ((1 << job.lane_bits) - 1);
  const int64 channel = (int64(next_digit(job.groups)) * PACK << job.lane_bits) + lane;
  const int left = next_digit(job.windows_across) * job.window_side;
  const int top = next_digit(job.windows_down) * job.window_side;
  if (rest >= target.batch || channel >= from.channels) return;
  const int image = int(rest);
  const Window window = {top, top + at_most(target.height - top, job.window_side), left,
                         left + at_most(target.width - left, job.window_side)};

  const int first = image * boxes.per_image, last = boxes.per_image ? first + boxes.per_image : job.regions;
#pragma unroll 1
  for (int number = first; number < last; ++number) {
    const Region region = read_region(corners, box_layout, number, plan.target.batch);
    if (region.image != image || !plan.serves(region)) continue;
    const Bins& cut = plan.bins;
    const Footprint footprint(region, plan.job.scale, cut, plan.target.height, plan.target.width);
    const Range rows = footprint.rows_near(window), columns = footprint.columns_near(window);
    if (!(reaches(footprint.down, 0, cut.rows, rows) && reaches(footprint.across, 0, cut.columns, columns))) continue;
#pragma unroll 1
    for (int row = 0; row < cut.rows; ++row) {
      const int end = reaches(footprint.down, row, row + 1, rows) ? cut.columns : 0;
#pragma unroll 1
      for (int column = 0; column < end; ++column) {
        if (!reaches(footprint.across, column, column + 1, columns)) continue;
        const Item own = {plan, number, image, row, column, index_t(channel)};
        if constexpr (METHOD == MAX) own.give_to(own.slot_in(maxima), grads, window, gradient);
        else own.spread(grads, footprint, window, gradient);
      }
    }
  }
}

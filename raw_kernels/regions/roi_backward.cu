// Every region op's backward, by atomic adds into a zeroed gradient of the compute type.
//
// The options are those of roi_taps.cuh, where DATA is the type of grad_output and, for BIN_MAX, of the input.
#include "common/block_size.cuh"
#include "regions/taps_by_pixel.cuh"
#include "common/fast_division.cuh"

// A level's scale, and the range of areas of the regions that it serves.
struct LevelRange {
  real scale, least_area, area_limit;
};

// How the work is split among threads.
struct WorkSplit {
  int regions;
  int lane_bits;  // 2^lane_bits adjacent threads (lanes) take adjacent channels
  int groups;     // a group is PACK * 2^lane_bits channels: PACK for each lane
  int window_side, windows_down, windows_across;  // for by_windows
};

// On AMD this struct is kept in shared memory, so the arrays' pointers are separate kernel parameters. A pointer read
// from shared memory would be generic, and a thread must wait for each atomic on a generic pointer.
struct BackwardParams {
  Images grads, input, target;  // the layouts of grad_output, the input and the input's gradient
  Bins bins;
  LevelRange level;
  WorkSplit split;
};

INLINE bool serves(const LevelRange& level, const Region& region) {
  const real area = region.area();
  return region.is_valid && !(area < level.least_area || area >= level.area_limit);
}

// One bin of one region, for a pack of channels: channel, channel + lanes(), channel + 2 * lanes(), and so on.
struct BinPack {
  const BackwardParams& params;
  int number, image, row, column;
  index_t channel;

  INLINE int lanes() const { return 1 << params.split.lane_bits; }
  // How many of channel, channel + lanes(), ... exist.
  INLINE int count() const { return int((params.grads.channels - channel + lanes() - 1) >> params.split.lane_bits); }

  INLINE PackReader reader_of(const data_t* __restrict__ grads) const {
    const Images& steps = params.grads;
    return {grads + (number * steps.image_step + channel * steps.channel_step), lanes() * steps.channel_step, count()};
  }

  INLINE Pack read(const data_t* __restrict__ grads) const {
    return reader_of(grads).load(row * params.grads.row_step + column * params.grads.column_step);
  }

  // Returns a function add(c, offset, value), which atomically adds to one pixel of the pack's channel c.
  INLINE auto adder(real* gradient) const {
    const Bins& bins = params.bins;
    const index_t plane = bins.group > 1 ? channel * bins.group + index_t(row) * bins.columns + column : channel;
    real* planes = gradient + (image * params.target.image_step + plane * params.target.channel_step);
    const int64 step = int64(lanes()) * bins.group * params.target.channel_step;
    return [planes, step, channels = count()](int c, index_t offset, real value) {
      if (c < channels) atomicAdd(planes + c * step + offset, value);
    };
  }

  // Adds the bin's gradient, times each pixel's weight, to the bin's pixels within `window`.
  INLINE void scatter(const data_t* __restrict__ grads, const Footprint& footprint, Window window,
                      real* gradient) const {
    const Pack grad = read(grads);
    const auto add = adder(gradient);
    const index_t row_step = params.target.row_step, column_step = params.target.column_step;
    const auto visit = [&](int y, int x, real weight) {
      if (!window.contains(y, x)) return;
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
    const Images& steps = params.input;
    const PackReader pixels(input + (image * steps.image_step + channel * steps.channel_step),
                            lanes() * steps.channel_step, count());
    Pack best = filled_pack(-infinity());
    Maxima found = {{-1, -1, -1, -1}, {}};
    const auto compare = [&](int y, int x, real) {
      const Pack pixel = pixels.load(y * steps.row_step + x * steps.column_step);
#pragma unroll
      for (int c = 0; c < PACK; ++c)
        if (pixel.channel[c] > best.channel[c]) best.channel[c] = pixel.channel[c], found.y[c] = y, found.x[c] = x;
    };
    footprint.for_each_pixel(row, column, {0, steps.height, 0, steps.width}, compare, [] {});
    return found;
  }

  // This bin and pack's entry in the workspace that passes maxima from by_regions to by_windows.
  INLINE Maxima& slot_in(int* maxima) const {
    const int64 bin_index = (int64(number) * params.bins.rows + row) * params.bins.columns + column;
    const int64 pack = (channel / PACK & -index_t(lanes())) + (channel & (lanes() - 1));
    return reinterpret_cast<Maxima*>(maxima)[(bin_index * params.split.groups << params.split.lane_bits) + pack];
  }

  // Adds the bin's gradient to each channel's maximum, if that is within `window`.
  INLINE void add_to_maxima(Maxima found, const data_t* __restrict__ grads, Window window, real* gradient) const {
    const Pack grad = read(grads);
    const auto add = adder(gradient);
#pragma unroll
    for (int c = 0; c < PACK; ++c)
      if (window.contains(found.y[c], found.x[c]))
        add(c, found.y[c] * params.target.row_step + found.x[c] * params.target.column_step, grad.channel[c]);
  }
};

// A thread sums the bins that read one pixel, for one pack of channels at a time, and makes one atomic add per channel.
// Adjacent threads take the next channels or the next columns, so their adds coalesce.
INLINE void gather(const BackwardParams& params, const PixelTaps& table, int number, int image,
                   const data_t* __restrict__ grads, real* gradient) {
  const int lane_bits = params.split.lane_bits, lane = threadIdx.x & ((1 << lane_bits) - 1);
  const int width = table.pixel_count[1];
  const Reciprocal by_width(width);
  Walk walk((blockIdx.y * THREADS + threadIdx.x) >> lane_bits, gridDim.y * THREADS >> lane_bits,
            table.pixel_count[0] * width);
#pragma unroll 1
  for (int64 channel; (channel = (walk.line * PACK << lane_bits) + lane) < params.grads.channels; walk.step()) {
    const BinPack item = {params, number, image, 0, 0, index_t(channel)};
    const PackReader bins = item.reader_of(grads);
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
        add_weighted(total, bins.load(row.bin * params.grads.row_step + column.bin * params.grads.column_step),
                     row.weight * column.weight);
      }
    }
    const auto add = item.adder(gradient);
    const index_t pixel =
        table.taps[0][top].pixel * params.target.row_step + table.taps[1][left].pixel * params.target.column_step;
#pragma unroll
    for (int c = 0; c < PACK; ++c) add(c, pixel, total.channel[c]);
  }
}

// A block owns one region. It gathers by pixel if it can, and otherwise a thread owns one pack of channels of one bin
// at a time. If `maxima` is not null, the kernel only records each bin's maxima there, for by_windows: otherwise every
// window that a large bin overlaps would search the whole bin.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
by_regions(const data_t* __restrict__ grads, const data_t* __restrict__ input, const real* corners, Boxes boxes,
           BackwardParams by_value, int first_region, int* maxima, real* gradient) {
  const Images& target = by_value.target;
  const Bins& bins = by_value.bins;
  const WorkSplit& split = by_value.split;
  const BackwardParams& params = in_shared_on_amd(by_value);
  __syncthreads();
  const int number = first_region + int(blockIdx.x);
  const Region region = read_region(corners, boxes, number, target.batch);
  if (!serves(params.level, region)) return;
  const Footprint footprint(region, by_value.level.scale, bins, target.height, target.width);
#if METHOD == BIN_ALIGN
  __shared__ PixelTaps table;
  if (bins.group == 1 && table.build(footprint, bins))
    return gather(params, table, number, region.image, grads, gradient);
#endif
  const index_t locations = index_t(bins.rows) * bins.columns, lane = threadIdx.x & ((1 << split.lane_bits) - 1);
  const index_t stride = index_t(gridDim.y * THREADS >> split.lane_bits);
#pragma unroll 1
  for (index_t index = (blockIdx.y * THREADS + threadIdx.x) >> split.lane_bits;; index += stride) {
    const index_t group = index / locations, location = index - group * locations;
    const index_t channel = (group * PACK << split.lane_bits) + lane;
    if (channel >= by_value.grads.channels) break;
    const int row = int(location / bins.columns), column = int(location - index_t(row) * bins.columns);
    const BinPack item = {params, number, region.image, row, column, channel};
    const Window whole = {0, target.height, 0, target.width};
    if constexpr (METHOD != BIN_MAX) item.scatter(grads, footprint, whole, gradient);
    else if (const auto found = item.find_maxima(input, footprint); maxima) item.slot_in(maxima) = found;
    else item.add_to_maxima(found, grads, whole, gradient);
  }
}

// The deterministic backward. A thread owns one pack of channels of one window of one image, and takes
// the regions in turn. No other thread writes there: the adds are atomic only so that the thread need not wait for
// them.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
by_windows(const data_t* __restrict__ grads, const real* corners, Boxes boxes, BackwardParams by_value, int* maxima,
           real* gradient) {
  const Images& target = by_value.target;
  const WorkSplit& split = by_value.split;
  const BackwardParams& params = in_shared_on_amd(by_value);
  const Boxes& box_layout = in_shared_on_amd(boxes);
  __syncthreads();
  // The thread's index has the mixed-radix digits (image, window row, window column, group, lane).
  int64 rest = (int64(blockIdx.x) * THREADS + threadIdx.x) >> split.lane_bits;
  const auto next_digit = [&](int base) {
    const int digit = int(rest % base);
    rest /= base;
    return digit;
  };
  const int lane = threadIdx.x & ((1 << split.lane_bits) - 1);
  const int64 channel = (int64(next_digit(split.groups)) * PACK << split.lane_bits) + lane;
  const int left = next_digit(split.windows_across) * split.window_side;
  const int top = next_digit(split.windows_down) * split.window_side;
  if (rest >= target.batch || channel >= by_value.grads.channels) return;
  const int image = int(rest);
  const Window window = {top, top + at_most(target.height - top, split.window_side), left,
                         left + at_most(target.width - left, split.window_side)};

  const int first = image * boxes.per_image, last = boxes.per_image ? first + boxes.per_image : split.regions;
#pragma unroll 1
  for (int number = first; number < last; ++number) {
    const Region region = read_region(corners, box_layout, number, params.target.batch);
    if (region.image != image || !serves(params.level, region)) continue;
    const Bins& bins = params.bins;
    const Footprint footprint(region, params.level.scale, bins, params.target.height, params.target.width);
    const Range rows = footprint.rows_near(window), columns = footprint.columns_near(window);
    if (!(reaches(footprint.down, 0, bins.rows, rows) && reaches(footprint.across, 0, bins.columns, columns)))
      continue;
#pragma unroll 1
    for (int row = 0; row < bins.rows; ++row) {
      const int end = reaches(footprint.down, row, row + 1, rows) ? bins.columns : 0;
#pragma unroll 1
      for (int column = 0; column < end; ++column) {
        if (!reaches(footprint.across, column, column + 1, columns)) continue;
        const BinPack item = {params, number, image, row, column, index_t(channel)};
        if constexpr (METHOD == BIN_MAX) item.add_to_maxima(item.slot_in(maxima), grads, window, gradient);
        else item.scatter(grads, footprint, window, gradient);
      }
    }
  }
}

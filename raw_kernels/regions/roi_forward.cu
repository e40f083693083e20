// Every region op's forward.
//
// Options, besides those of roi_taps.cuh:
//   LEVELS  the capacity of a Pyramid: MAX_LEVELS, or 1 for a single feature map
#include "common/block_size.cuh"
#include "regions/bin_pixels.cuh"
#include "common/results.cuh"
#include "common/fast_division.cuh"

constexpr int TILE_SIDE = 16;    // the most bins along each side of a tile
constexpr int TABLE_TAPS = 512;  // for each axis, shared equally among a tile's bins

// How the bins and channels of a region are split among blocks.
struct Tiling {
  int rows, columns;        // of bins in a tile
  int tiles_across, tiles;  // in a row of tiles, and in a region
  int lane_bits;            // 2^lane_bits adjacent threads take adjacent packs of one bin
  int channels;             // for each block
};

// A region takes the last level whose least_area it reaches. Unused levels have a least_area of NaN.
struct Pyramid {
  index_t image_step[LEVELS], channel_step[LEVELS], row_step[LEVELS], column_step[LEVELS];
  int height[LEVELS], width[LEVELS];
  real scale[LEVELS], least_area[LEVELS];
  int batch, channels;  // the input's images, and the result's channels
};

// Each level's address, in elements from the first level's. It is not in Pyramid because it changes with each call.
struct LevelStarts {
  int64 level[LEVELS];
};

struct alignas(2 * sizeof(real)) Tap {
  index_t offset;
  real weight;
};

// A sum starts from zero, and a maximum from minus infinity. A maximum ignores NaN.
INLINE Pack initial_pack() { return filled_pack(METHOD == BIN_MAX ? -infinity() : 0); }
INLINE void accumulate(Pack& total, const Pack& pack, real weight) {
#pragma unroll
  for (int c = 0; c < PACK; ++c)
    total.channel[c] = METHOD == BIN_MAX ? at_least(pack.channel[c], total.channel[c])
                                         : fma(pack.channel[c], weight, total.channel[c]);
}

// A block owns a tile of one region's bins (blockIdx.x) and a range of channels (blockIdx.y).
// For an upright region, a few threads merge the samples of each row and column of bins into taps,
// in shared memory. Then a thread owns one pack of channels of one bin at a time.
extern "C" __global__ void __launch_bounds__(THREADS, IS_WIDE ? 1 : VECTORED || METHOD == BIN_ROTATED ? 2 : 4)
roi_forward(const data_t* __restrict__ input, LevelStarts starts, Pyramid pyramid, const real* __restrict__ corners,
            Boxes boxes, Bins bins, Tiling tiling, int first_region, void* output_start, ArrayLayout result_steps) {
  const int thread = threadIdx.x;
  const ArrayLayout& result = in_shared_on_amd(result_steps);
  void* const& output = in_shared_on_amd(output_start);
  const int number = first_region + int(blockIdx.x / tiling.tiles), tile = blockIdx.x % tiling.tiles;
  const int top = tile / tiling.tiles_across * tiling.rows, left = tile % tiling.tiles_across * tiling.columns;
  const int rows = at_most(bins.rows - top, tiling.rows), columns = at_most(bins.columns - left, tiling.columns);

  const Region region = read_region(corners, boxes, number, pyramid.batch);
  int level = 0;
  int64 start = 0;
#pragma unroll
  for (int coarser = 1; coarser < LEVELS; ++coarser)
    if (region.area() >= pyramid.least_area[coarser]) level = coarser, start = starts.level[coarser];
  const index_t row_step = pyramid.row_step[level], column_step = pyramid.column_step[level];
  const index_t channel_step = pyramid.channel_step[level];
  const Window whole = {0, pyramid.height[level], 0, pyramid.width[level]};
  const Footprint footprint(region, pyramid.scale[level], bins, whole.bottom, whole.right);

  input += start + region.image * pyramid.image_step[level];
  const index_t first_channel = index_t(blockIdx.y) * tiling.channels;
  const index_t last_channel = at_most<index_t>(first_channel + tiling.channels, pyramid.channels);
  const int lanes = 1 << tiling.lane_bits;
  const Reciprocal by_bins(rows * columns), by_columns(columns);

  // For each bin and pack of channels that this thread owns, calls pool(row, column, pixels) and stores the result.
  const auto for_each_bin = [&](auto pool) {
#pragma unroll 1
    for (int item = thread >> tiling.lane_bits;; item += THREADS >> tiling.lane_bits) {
      const int group = by_bins.divide(item), bin = item - group * rows * columns;
      const index_t channel = first_channel + (group * lanes + (thread & (lanes - 1))) * PACK;
      if (channel >= last_channel) break;
      const int row = by_columns.divide(bin), column = bin - row * columns;
      const int remaining = pyramid.channels - int(channel);
      const index_t input_channel =
          bins.group > 1 ? channel * bins.group + index_t(top + row) * bins.columns + left + column : channel;
      const PackReader pixels(input + input_channel * channel_step, bins.group * channel_step, remaining);
      const Pack pooled = pool(row, column, pixels);
      const index_t at = number * result.image_step + channel * result.channel_step + (top + row) * result.row_step +
                         (left + column) * result.column_step;
      store_result(pooled, output, at, result, remaining);
    }
  };

#if METHOD == BIN_ROTATED
  __syncthreads();
  for_each_bin([&](int row, int column, const PackReader& pixels) {
    Pack total = initial_pack(), line = initial_pack();
    bool is_empty = true;
    const auto visit = [&](int y, int x, real weight) {
      accumulate(line, pixels.load(y * row_step + x * column_step), weight);
      is_empty = false;
    };
    const auto end_line = [&] { accumulate(total, line, 1), line = initial_pack(); };
    if (region.is_valid) footprint.for_each_pixel(top + row, left + column, whole, visit, end_line);
    return chosen(is_empty, filled_pack(region.empty_value), total);
  });
#else
  __shared__ BinAxis axes[2];
  __shared__ Tap table[2][TABLE_TAPS];
  __shared__ int tap_counts[2][TILE_SIDE];
  // The table's capacity for one bin. It is odd, so that different bins' taps fall in different shared memory banks.
  const int capacity = (TABLE_TAPS / at_least(rows, columns) - 1) | 1;
  int count = 0;
  if (thread < rows + columns) {
    const bool is_column = thread >= rows;
    const int bin = is_column ? thread - rows : thread;
    const index_t step = is_column ? column_step : row_step;
    const BinAxis axis = chosen(is_column, footprint.across, footprint.down);
    if (region.is_valid)
      axis.for_each_tap((is_column ? left : top) + bin, [&](int pixel, real weight) {
        if (count < capacity) table[is_column][bin * capacity + count] = {pixel * step, weight};
        ++count;
      });
    tap_counts[is_column][bin] = count;
    if (bin == 0) axes[is_column] = axis;
  }
  // If a bin has more taps than the table holds, the block computes taps on the fly instead. That is rare, so the axes
  // are read from shared memory: held in registers, they would lower the whole kernel's occupancy.
  if (__syncthreads_or(count > capacity))
    return for_each_bin([&](int row, int column, const PackReader& pixels) {
      Pack total = initial_pack();
      axes[0].for_each_tap(top + row, [&](int y, real row_weight) {
        Pack row_total = initial_pack();
        asm volatile("" ::: "memory");  // keeps the reads of `axes` inside the loop
        axes[1].for_each_tap(left + column, [&](int x, real weight) {
          accumulate(row_total, pixels.load(y * row_step + x * column_step), weight);
        });
        accumulate(total, row_total, row_weight);
      });
      return chosen(tap_counts[0][row] && tap_counts[1][column], total, filled_pack(region.empty_value));
    });

  for_each_bin([&](int row, int column, const PackReader& reader) {
    const int column_taps = tap_counts[1][column], row_taps = column_taps ? tap_counts[0][row] : 0;
    return reader.with_known_count([&](const PackReader& pixels) {
      Pack total = chosen(row_taps, initial_pack(), filled_pack(region.empty_value));
#pragma unroll 1
      for (int y = 0; y < row_taps; ++y) {
        const Tap line = table[0][row * capacity + y];
        Pack row_total = initial_pack();
#pragma unroll 2
        for (int x = 0; x < column_taps; ++x) {
          const Tap tap = table[1][column * capacity + x];
          accumulate(row_total, pixels.load(line.offset + tap.offset), tap.weight);
        }
        accumulate(total, row_total, line.weight);
      }
      return total;
    });
  });
#endif
}

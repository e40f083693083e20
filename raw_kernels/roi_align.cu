// RoIAlign. The options are those of images.cuh.
#include "regions.cuh"

constexpr int THREADS = 256;
constexpr int TILE_SIDE = 16;    // bins, at most
constexpr int TABLE_TAPS = 512;  // for each axis, shared equally among a tile's bins

// How the bins and channels of a region are dealt to blocks.
struct Tiling {
  int rows, columns;  // of a tile
  int across, tiles;  // in a row of tiles, and in all
  int lane_bits;      // 2^lane_bits adjacent threads take adjacent packs of one bin
  int channels;       // for each block
};

struct alignas(2 * sizeof(real)) Tap {
  index_t offset;
  real weight;
};

// number / divisor by one multiplication, while their product is below 2^31.
struct Divisor {
  uint32 reciprocal;
  INLINE explicit Divisor(int divisor) : reciprocal(0x80000000u / uint32(divisor) + 1) {}
  INLINE int divide(int number) const { return int(uint64(uint32(number)) * reciprocal >> 31); }
};

// A block owns a tile of one region's bins (blockIdx.x) and a range of channels (blockIdx.y).
// A few threads merge the samples of each row and column of bins into taps, in shared memory.
// Then a thread owns one pack of channels of one bin at a time, and reads each pixel once.
extern "C" __global__ void __launch_bounds__(THREADS, IS_WIDE ? 1 : 3)
roi_align(const data_t* __restrict__ input, Images images, const real* __restrict__ corners, Boxes boxes, Bins bins,
          Tiling tiling, int first_region, data_t* __restrict__ output, Planes planes) {
  __shared__ Tap table[2][TABLE_TAPS];
  __shared__ int tap_counts[2][TILE_SIDE];

  const int thread = threadIdx.x;
  const int number = first_region + int(blockIdx.x / tiling.tiles), tile = blockIdx.x % tiling.tiles;
  const int top = tile / tiling.across * tiling.rows, left = tile % tiling.across * tiling.columns;
  const int rows = at_most(bins.rows - top, tiling.rows), columns = at_most(bins.columns - left, tiling.columns);
  // Odd, so that the taps of different bins fall in different banks.
  const int room = (TABLE_TAPS / at_least(rows, columns) - 1) | 1;

  const Region region = read_region(corners, boxes, number, images.batch);
  const Axis down(region.y1, region.y2, bins, bins.rows, images.height);
  const Axis across(region.x1, region.x2, bins, bins.columns, images.width);

  int count = 0;
  if (thread < rows + columns) {
    const bool is_column = thread >= rows;
    const int bin = is_column ? thread - rows : thread;
    const index_t step = is_column ? images.column_step : images.row_step;
    const Axis axis = is_column ? across : down;
    if (region.reads)
      axis.for_each_tap((is_column ? left : top) + bin, [&](int pixel, real weight) {
        if (count < room) table[is_column][bin * room + count] = {pixel * step, weight};
        ++count;
      });
    tap_counts[is_column][bin] = count;
  }
  const bool has_overflowed = __syncthreads_or(count > room);

  input += region.image * images.image_step;
  output += number * planes.image_step + (index_t(top) * bins.columns + left) * planes.location_step;
  const index_t first_channel = index_t(blockIdx.y) * tiling.channels;
  const index_t last_channel = at_most<index_t>(first_channel + tiling.channels, images.channels);
  const int lanes = 1 << tiling.lane_bits;
  const Divisor by_bins(rows * columns), by_columns(columns);

  // add_bin(total, row, column, pixels) sums one bin of one pack.
  const auto for_each_bin = [&](auto add_bin) {
#pragma unroll 1
    for (int item = thread >> tiling.lane_bits;; item += THREADS >> tiling.lane_bits) {
      const int group = by_bins.divide(item), bin = item - group * rows * columns;
      const index_t channel = first_channel + (group * lanes + (thread & (lanes - 1))) * PACK;
      if (channel >= last_channel) break;
      const int row = by_columns.divide(bin), column = bin - row * columns;
      const int remaining = images.channels - int(channel);
      const PackReader pixels(input + channel * images.channel_step, images.channel_step, remaining);
      Pack total = filled_pack(region.base);
      add_bin(total, row, column, pixels);
      const index_t location = index_t(row) * bins.columns + column;
      store_pack(total, output + (channel * planes.channel_step + location * planes.location_step), planes.channel_step,
                 remaining);
    }
  };

  if (!has_overflowed) {
    for_each_bin([&](Pack& total, int row, int column, const PackReader& pixels) {
      const int row_taps = tap_counts[0][row], column_taps = tap_counts[1][column];
#pragma unroll 1
      for (int y = 0; y < row_taps; ++y) {
        const Tap line = table[0][row * room + y];
        Pack sum = filled_pack(0);
#pragma unroll 2
        for (int x = 0; x < column_taps; ++x) {
          const Tap tap = table[1][column * room + x];
          add_weighted(sum, pixels.load(line.offset + tap.offset), tap.weight);
        }
        add_weighted(total, sum, line.weight);
      }
    });
  } else {
    // Bins too large for the table work their taps out as they go.
    for_each_bin([&](Pack& total, int row, int column, const PackReader& pixels) {
      down.for_each_tap(top + row, [&](int y, real row_weight) {
        Pack sum = filled_pack(0);
        across.for_each_tap(left + column, [&](int x, real weight) {
          add_weighted(sum, pixels.load(y * images.row_step + x * images.column_step), weight);
        });
        add_weighted(total, sum, row_weight);
      });
    });
  }
}

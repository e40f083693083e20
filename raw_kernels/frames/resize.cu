// resize, crop_and_resize and letterbox: each result has a source image, a box in it, and a place in the output.
//
// The options are those of frames.cuh.
#include "common/block_size.cuh"
#include "common/results.cuh"
#include "frames/frames.cuh"
#include "frames/windows.cuh"
#include "sampling/pixel_transform.cuh"

constexpr int TILE_COLUMNS = 32;
constexpr int WARPS = 8;  // the rows of a tile that are worked on at once
constexpr int MAX_TILE_ROWS = 32;
constexpr int PIXELS_PER_THREAD = 4;  // in the vertical pass, where they share a row's weight
constexpr int CHUNK = TILE_COLUMNS * PIXELS_PER_THREAD;
constexpr bool IS_INTEGER = sizeof(data_t) < 4 && !__is_class(data_t);  // float16 and bfloat16 are structs
static_assert(TILE_COLUMNS * WARPS == THREADS);

// The part of its result that each frame is resized to.
struct Placements {
  int top[MAX_FRAMES], left[MAX_FRAMES], rows[MAX_FRAMES], columns[MAX_FRAMES];
};

// [K, 5] boxes if `per_image` is 0, and otherwise [N, per_image, 4].
struct Boxes {
  int64 image_step, box_step, column_step;
  int per_image;
};

struct Tiles {
  int rows, columns;  // of a result
  int across, tile_rows;
  int first_result, box_storage, has_transform;
};

// What a block's threads need to know about their tile.
struct Tile {
  Window windows[2][TILE_COLUMNS];  // of its columns, and of its rows
  real weights[2][SHORT_WINDOW][TILE_COLUMNS];
  Frame frame;
  int image, channels;
  int longest[2];     // the most taps in a window, along each axis
  int low[2], high[2];  // the pixels that the windows cover
};

// Sums a pixel's TAPS by TAPS window straight from the image.
template <int TAPS> INLINE Pack sum_directly(const Tile& tile, const Frame& frame, index_t channel, int lane, int row) {
  const Window &columns = tile.windows[0][lane], &rows = tile.windows[1][row];
  Pack total = filled_pack(-0.f);  // adding +0 would lose a zero's sign
  constexpr int COLUMNS_IN_FLIGHT = TAPS == SHORT_WINDOW ? 1 : TAPS;
#pragma unroll COLUMNS_IN_FLIGHT
  for (int x = 0; x < TAPS; ++x) {
    Pack sum = filled_pack(-0.f);
    // A tap past the window's end rereads the last pixel and counts as zero. With no branch, the loads can overlap.
#pragma unroll
    for (int y = 0; y < TAPS; ++y)
      add_weighted(sum,
                   frame.load(channel, rows.first + at_most(y, rows.count - 1),
                              columns.first + at_most(x, columns.count - 1), y < rows.count && x < columns.count),
                   tile.weights[1][y][row]);
    add_weighted(total, sum, tile.weights[0][x][lane]);
  }
  return total;
}

// The vertical pass: a warp sums its row's window for the pixels [start, start + count), into `line`.
INLINE void sum_rows(const Frame& frame, index_t channel, const Window& rows, int shape, index_t start, int count,
                     int lane, Pack* line) {
  // Taps are summed in blocks, so that a long window's sum keeps its precision.
  const int block = 64 + rows.count / 1024;
#pragma unroll 1
  for (int tap = 0; tap < rows.count;) {
    Pack sums[PIXELS_PER_THREAD];
#pragma unroll
    for (int at = 0; at < PIXELS_PER_THREAD; ++at) sums[at] = filled_pack(-0.f);
    const bool is_first = tap == 0;
#pragma unroll 1
    for (const int stop = tap + at_most(rows.count - tap, block); tap < stop; ++tap) {
      const real weight = rows.weight(shape, tap);
#pragma unroll
      for (int at = 0; at < PIXELS_PER_THREAD; ++at)
        if (const int x = lane + at * TILE_COLUMNS; x < count)
          add_weighted(sums[at], frame.load(channel, rows.first + tap, start + x), weight);
    }
#pragma unroll
    for (int at = 0; at < PIXELS_PER_THREAD; ++at) {
      if (!is_first) add_weighted(sums[at], line[lane + at * TILE_COLUMNS], 1);
      line[lane + at * TILE_COLUMNS] = sums[at];
    }
  }
}

// Sums a pixel's window in two passes, a chunk of the tile's span at a time. All the block's threads must call it.
INLINE Pack sum_in_passes(const Tile& tile, const Frame& frame, index_t channel, int shape, int lane, int row) {
  struct alignas(16) Line { Pack pixel[CHUNK]; };
  __shared__ Line lines[WARPS];
  Pack* line = lines[threadIdx.x / TILE_COLUMNS].pixel;
  const Window columns = tile.windows[0][lane], rows = tile.windows[1][row];
  Pack total = filled_pack(-0.f), recent = total;
#pragma unroll 1
  for (index_t start = tile.low[0], chunks = 1; start < tile.high[0]; start += CHUNK, ++chunks) {
    const int count = int(at_most<index_t>(tile.high[0] - start, CHUNK));
    sum_rows(frame, channel, rows, shape, start, count, lane, line);
    __syncthreads();
    const int skipped = int(columns.first - start);
    const int stop = rows.count ? at_most(int(columns.first + columns.count - start), count) : 0;
    Pack sum = filled_pack(-0.f);
#pragma unroll 1
    for (int x = at_least(skipped, 0); x < stop; ++x) add_weighted(sum, line[x], columns.weight(shape, x - skipped));
    add_weighted(recent, sum, 1);
    if (chunks % 256 == 0) add_weighted(total, recent, 1), recent = filled_pack(-0.f);  // again for precision
    __syncthreads();
  }
  add_weighted(total, recent, 1);
  return total;
}

// Stores a window in the tile, with the warp's largest tap count and range of pixels. A whole warp must call it.
INLINE void store_window(Tile& tile, int axis, int lane, const Window& window, int shape) {
  tile.windows[axis][lane] = window;
#pragma unroll 1
  for (int tap = 0; tap < SHORT_WINDOW; ++tap)
    tile.weights[axis][tap][lane] = tap < window.count ? window.weight_with_edges(shape, tap) : 0;
  int longest = window.count, low = window.count ? window.first : 0x7fffffff, high = window.first + window.count;
#pragma unroll
  for (int flip = TILE_COLUMNS / 2; flip; flip /= 2) {
    longest = at_least(longest, shuffle_xor(longest, flip));
    low = at_most(low, shuffle_xor(low, flip)), high = at_least(high, shuffle_xor(high, flip));
  }
  if (lane == 0) tile.longest[axis] = longest, tile.low[axis] = low, tile.high[axis] = high;
}

// blockIdx.y picks the output image, and blockIdx.x a tile of it, 32 columns wide. The first two warps find the windows
// of the tile's columns and rows. Then a warp owns one row at a time, and a thread one pixel of that row.
extern "C" __global__ void __launch_bounds__(THREADS, IS_WIDE ? 1 : 3)
resize(FrameAddresses addresses, FrameLayouts layouts, Placements placements, const void* __restrict__ corners,
       Boxes boxes, Filter filter, PixelTransform given_transform, const real* __restrict__ table, Tiles tiles,
       void* __restrict__ output, ArrayLayout given_steps) {
  __shared__ Tile tile;
  const PixelTransform& transform = in_shared_on_amd(given_transform);
  const ArrayLayout& steps = in_shared_on_amd(given_steps);
  const Tiles& shared_tiles = in_shared_on_amd(tiles);
  const int lane = threadIdx.x % TILE_COLUMNS, warp = threadIdx.x / TILE_COLUMNS;
  const int result = tiles.first_result + blockIdx.y;
  const index_t left = index_t(blockIdx.x % tiles.across) * TILE_COLUMNS;
  const index_t top = index_t(blockIdx.x / tiles.across) * tiles.tile_rows;
  if (warp < 2) {
    int image = result;
    int64 box = result * boxes.box_step + boxes.column_step;
    if (boxes.per_image) {
      image = result / boxes.per_image;
      box = image * boxes.image_step + result % boxes.per_image * boxes.box_step;
    } else if (corners) {
      image = checked_image(load_double(corners, tiles.box_storage, result * boxes.box_step), layouts);
    }
    Window window = {};
    if (image >= 0 && is_in_launch(image, layouts)) {
      const int slot = slot_of(image, layouts), length = warp ? layouts.height[slot] : layouts.width[slot];
      Axis axis = {0, double(length), warp ? placements.top[slot] : placements.left[slot],
                   warp ? placements.rows[slot] : placements.columns[slot], length};
      if (corners) {
        axis.low = load_double(corners, tiles.box_storage, box + warp * boxes.column_step);
        axis.high = load_double(corners, tiles.box_storage, box + (warp + 2) * boxes.column_step);
      }
      if (!warp || lane < tiles.tile_rows) window = find_window(axis, filter, int64(warp ? top : left) + lane);
      if (threadIdx.x == 0) tile.frame = frame_of(image, addresses, layouts);
    }
    if (threadIdx.x == 0) tile.image = image, tile.channels = layouts.channels;
    store_window(tile, warp, lane, window, filter.shape);
  }
  __syncthreads();
  if (!is_in_launch(tile.image, layouts)) return;

  const int longest = tile.longest[0] && tile.longest[1] ? at_least(tile.longest[0], tile.longest[1]) : 0;
  const Frame frame = longest ? tile.frame : Frame{};
#pragma unroll 1
  for (int row = warp; row < tiles.tile_rows; row += WARPS) {
    const bool is_inside = tile.windows[0][lane].count && tile.windows[1][row].count;
#pragma unroll 1
    for (index_t channel = 0; channel < tile.channels; channel += PACK) {
      Pack total = filled_pack(tile.image == BAD_IMAGE ? not_a_number() : -0.f);
      if (longest > SHORT_WINDOW) total = sum_in_passes(tile, frame, channel, filter.shape, lane, row);
      else if (is_inside && longest == 1) total = sum_directly<1>(tile, frame, channel, lane, row);
      else if (is_inside && longest == 2) total = sum_directly<2>(tile, frame, channel, lane, row);
      else if (is_inside) total = sum_directly<SHORT_WINDOW>(tile, frame, channel, lane, row);
      if constexpr (IS_INTEGER) {
#pragma unroll
        for (int c = 0; c < PACK; ++c)
          if (is_inside) total.channel[c] = clamped<real>(total.channel[c], 0, sizeof(data_t) == 1 ? 255 : 65535);
      }
      if (shared_tiles.has_transform) apply_transform(total, !is_inside, transform, table, channel, tile.channels);
      if (left + lane < shared_tiles.columns && top + row < shared_tiles.rows) {
        const index_t at = result * steps.image_step + (top + row) * steps.row_step + (left + lane) * steps.column_step;
        store_result(total, output, at + channel * steps.channel_step, steps, tile.channels - int(channel));
      }
    }
  }
}

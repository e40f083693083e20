// The pixels that each bin of a region reads, for every value of the METHOD option (see roi_taps.cuh).
// regions/cpu/roi_rotated.py does the same arithmetic for rotated regions.
#include "common/angles.cuh"
#include "regions/roi_taps.cuh"

// Pixels [top, bottom) by [left, right).
struct Window {
  int top, bottom, left, right;
  INLINE bool contains(int y, int x) const { return y >= top && y < bottom && x >= left && x < right; }
};

// An interval along one of a region's axes.
struct Range {
  real low, high;
};

// Whether any of bins [first, last) of an axis may have a sample in `range`.
INLINE bool reaches(const BinAxis& axis, int first, int last, Range range) {
  const real start = axis.origin + real(first) * axis.bin_length, end = axis.origin + real(last) * axis.bin_length;
  const real slack = (fabs(axis.origin) + fabs(end)) * epsilon<real>() * 4;
  return !(fmax(start, end) + slack < range.low || fmin(start, end) - slack > range.high);
}

#if METHOD != BIN_ROTATED

// A region's bins in the image. rows_near and columns_near give the ranges in which a sample may touch a window.
struct Footprint {
  BinAxis down, across;

  INLINE Footprint(const Region& region, real scale, const Bins& bins, int height, int width)
      : down(region.y1 * scale, region.y2 * scale, bins, bins.rows, height),
        across(region.x1 * scale, region.x2 * scale, bins, bins.columns, width) {}

  INLINE Range rows_near(Window window) const { return {real(window.top) - 2, real(window.bottom) + 1}; }
  INLINE Range columns_near(Window window) const { return {real(window.left) - 2, real(window.right) + 1}; }

  // Calls visit(y, x, weight) for each of the bin's pixels within `window`, and end_line() after each row of them.
  // Summing row by row keeps the sum of a huge bin accurate.
  template <class Visit, class EndLine>
  INLINE void for_each_pixel(int row, int column, Window window, Visit visit, EndLine end_line) const {
    down.for_each_tap(row, [&](int y, real row_weight) {
      if (y < window.top || y >= window.bottom) return;
      across.for_each_tap(column, [&](int x, real weight) {
        if (x >= window.left && x < window.right) visit(y, x, row_weight * weight);
      });
      end_line();
    });
  }
};

#else

// For a rotated region, (x1, y1) is its centre and (x2, y2) its size. Its axes have their origin at the centre.
struct Footprint {
  BinAxis down, across;
  real centre_x, centre_y;
  Rotation<real> turn;

  INLINE Footprint(const Region& region, real scale, const Bins& bins, int height, int width)
      : down(CentredLength{region.y2 * scale}, bins, bins.rows, height),
        across(CentredLength{region.x2 * scale}, bins, bins.columns, width), centre_x(region.x1 * scale - real(0.5)),
        centre_y(region.y1 * scale - real(0.5)), turn(cos_sin(wrap_degrees(region.angle))) {}

  // The window, with a margin, projected onto the region's axis that has the direction (per_x, per_y).
  INLINE Range projected(Window window, real per_x, real per_y) const {
    const real width = real(window.right - window.left), height = real(window.bottom - window.top);
    const real middle = (real(window.left) + (width - 1) / 2 - centre_x) * per_x +
                        (real(window.top) + (height - 1) / 2 - centre_y) * per_y;
    const real reach = ((width + 3) * fabs(per_x) + (height + 3) * fabs(per_y)) / 2;
    return {middle - reach, middle + reach};
  }
  INLINE Range rows_near(Window window) const { return projected(window, turn.sin, turn.cos); }
  INLINE Range columns_near(Window window) const { return projected(window, turn.cos, -turn.sin); }

  // The range in which the row of samples at `frame_y` crosses the window. For a long, narrow image, that is far
  // tighter than columns_near.
  INLINE Range columns_along(real frame_y, Window window) const {
    const auto crossing = [](real start, real slope, int first, int end) {
      const real one = (real(first) - 2 - start) / slope, other = (real(end) + 1 - start) / slope;
      return Range{fmin(one, other), fmax(one, other)};
    };
    const Range by_x = crossing(frame_y * turn.sin + centre_x, turn.cos, window.left, window.right);
    const Range by_y = crossing(frame_y * turn.cos + centre_y, -turn.sin, window.top, window.bottom);
    return {fmax(by_x.low, by_y.low), fmin(by_x.high, by_y.high)};
  }

  // The samples of one bin, along one axis, that may lie in the range that near() returns. near() is called only if the
  // bin has many samples.
  struct SampleRange {
    real start, spacing, skipped;
    index_t count;

    template <class Near>
    INLINE SampleRange(const BinAxis& axis, int bin, real longest, Near near)
        : start(axis.origin + real(bin) * axis.bin_length), spacing(axis.bin_length / axis.samples), skipped(0) {
      real visited = axis.samples;
      if (axis.samples > 4 && spacing > 0) {
        const Range range = near();
        skipped = at_least<real>(floor((range.low - start) / spacing), 0);
        const real end = at_most(ceil((range.high - start) / spacing), axis.samples);
        // Far from the origin, rounding can inflate end - skipped, so bound it by the image too.
        visited = clamped<real>(end - skipped, 0, longest / spacing + 2);
      }
      count = is_finite(spacing) ? index_t(clamped<real>(visited, 0, real(1 << 30))) : 0;
    }
    INLINE real operator[](index_t sample) const { return start + (skipped + real(sample) + real(0.5)) * spacing; }
  };

  // As for an upright region, but pixels near `window` are visited too.
  template <class Visit, class EndLine>
  INLINE void for_each_pixel(int row, int column, Window window, Visit visit, EndLine end_line) const {
    const real longest = real(down.size) + real(across.size) + 8;
    const real sample_weight = 1 / down.samples / across.samples;
    const SampleRange rows(down, row, longest, [&] { return rows_near(window); });
#pragma unroll 1
    for (index_t i = 0; i < rows.count; ++i) {
      const SampleRange columns(across, column, longest, [&] { return columns_along(rows[i], window); });
#pragma unroll 1
      for (index_t j = 0; j < columns.count; ++j) {
        const real y = rows[i] * turn.cos - columns[j] * turn.sin + centre_y;
        const real x = rows[i] * turn.sin + columns[j] * turn.cos + centre_x;
        if (!((y >= -1) & (y <= real(down.size)) & (x >= -1) & (x <= real(across.size)))) continue;
        const PixelPair ys(y, down.size), xs(x, across.size);
#pragma unroll
        for (int corner = 0; corner < 4; ++corner) {
          const int pixel_y = corner & 2 ? ys.second : ys.first, pixel_x = corner & 1 ? xs.second : xs.first;
          const real weight =
              (corner & 2 ? ys.fraction : 1 - ys.fraction) * (corner & 1 ? xs.fraction : 1 - xs.fraction);
          visit(pixel_y, pixel_x, weight * sample_weight);
        }
      }
      end_line();
    }
  }
};

#endif

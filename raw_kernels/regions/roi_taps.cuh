// Regions, and their bins' taps along each axis. regions/cpu/roi_taps.py places taps with the same arithmetic.
//
// Options, besides those of images.cuh:
//   METHOD  what a bin gives: the mean of bilinear samples, upright or rotated, or the maximum or
//           the mean of whole pixels
#include "common/images.cuh"

#pragma import cuvision._ops.regions.params: BIN_ALIGN, BIN_ROTATED, BIN_MAX, BIN_MEAN, PADDING_IMAGE

// Boxes of the compute type: [K, 5] with the image index first, or [B, per_image, 4]. Rotated boxes
// have one more column, the angle.
struct Boxes {
  index_t image_step, box_step, column_step;
  int per_image;  // 0 for the first form
};

struct Bins {
  int rows, columns;
  int samples;  // along each axis of a bin; 0 for one per pixel
  int aligned, method;
  int group;  // input channels per output channel: the number of bins if position-sensitive, else 1
};

struct Region {
  int image;
  real x1, y1, x2, y2, angle;
  bool is_valid;  // whether it has an image and finite corners
  real empty_value;  // what a bin with no pixels gives: NaN for a bad image index or corner, else zero

  INLINE real area() const { return at_least<real>((x2 - x1) * (y2 - y1), 0); }
};

INLINE Region read_region(const real* __restrict__ box, const Boxes& boxes, int number, int batch) {
  Region region;
  bool has_image = true, is_padding = false;
  if (boxes.per_image) {
    region.image = number / boxes.per_image;
    box += region.image * boxes.image_step + (number - region.image * boxes.per_image) * boxes.box_step;
  } else {
    box += number * boxes.box_step;
    const real index = *box;
    is_padding = index == PADDING_IMAGE;
    has_image = index >= 0 && index < real(batch) && index == floor(index);
    region.image = has_image ? int(index) : 0;
    box += boxes.column_step;
  }
  region.x1 = box[0], region.y1 = box[boxes.column_step];
  region.x2 = box[2 * boxes.column_step], region.y2 = box[3 * boxes.column_step];
  region.angle = METHOD == BIN_ROTATED ? box[4 * boxes.column_step] : 0;
  region.is_valid = has_image && region.x1 * 0 + region.y1 * 0 + region.x2 * 0 + region.y2 * 0 + region.angle * 0 == 0;
  region.empty_value = region.is_valid || is_padding ? real(0) : real(not_a_number());
  return region;
}

#if METHOD == BIN_MAX || METHOD == BIN_MEAN

// One axis of a region, in bins of whole pixels. The edges are floats, to round as torchvision's do.
struct BinAxis {
  real origin, bin_length;
  int limit;

  BinAxis() = default;
  INLINE BinAxis(real from, real to, const Bins&, int count, int size)
      : origin(round(from)), bin_length(at_least<real>(round(to) - origin + (METHOD == BIN_MAX), 1) / real(count)),
        limit(size - (METHOD != BIN_MAX)) {}

  template <class Visit> INLINE void for_each_tap(int bin, Visit visit) const {
    const auto pixel_at = [&](real edge) {
      return int(at_most<index_t>(index_t(clamped<real>(edge + origin, 0, real(limit))), limit));
    };
    const int start = pixel_at(floor(real(bin) * bin_length)), stop = pixel_at(ceil(real(bin + 1) * bin_length));
    const real weight = 1 / real(stop - start);
#pragma unroll 1
    for (int pixel = start; pixel < stop; ++pixel) visit(pixel, weight);
  }
};

#else

// The pixels before and after a position in [-1, size], and the second's weight.
struct PixelPair {
  int first, second;
  real fraction;

  INLINE PixelPair(real position, int size) {
    position = at_least<real>(position, 0);
    first = int(at_most<index_t>(index_t(position), size - 1)), second = at_most(first + 1, size - 1);
    fraction = first < second ? position - real(first) : 0;
  }
};

// The length of an axis that is centred on 0, as a rotated region's axes are.
struct CentredLength {
  real length;
};

// One axis of a region, in bins of bilinear samples. For an upright region, a bin's mean is separable by axis.
struct BinAxis {
  real origin, bin_length, samples;
  int fixed_samples, size;

  BinAxis() = default;
  INLINE BinAxis(real from, real to, const Bins& bins, int count, int size) : fixed_samples(bins.samples), size(size) {
    const real shift = bins.aligned ? real(0.5) : real(0);
    origin = from - shift;
    const real length = to - shift - origin;
    set_bins(bins.aligned ? length : at_least(length, real(1)), count);
  }

  INLINE BinAxis(CentredLength centred, const Bins& bins, int count, int size)
      : origin(-centred.length / 2), fixed_samples(bins.samples), size(size) {
    set_bins(centred.length, count);
  }

  INLINE void set_bins(real length, int count) {
    bin_length = length / real(count);
    samples = fixed_samples ? real(fixed_samples) : ceil(bin_length);
  }

  // Calls visit(pixel, weight) for each pixel that the bin's samples read: once per pixel, in rising order.
  template <class Visit> INLINE void for_each_tap(int bin, Visit visit) const {
    const real bin_start = origin + real(bin) * bin_length;
    const real sample_weight = 1 / samples;
    real skipped = 0, visited = samples;
    if (!fixed_samples && samples > 8) {
      // Skip the samples before the image. Adaptive samples are at least half a pixel apart, so at most about
      // 2 * size of them are inside it.
      skipped = at_least(floor((-1 - bin_start) * (samples / bin_length)) - 1, real(0));
      visited = clamped(samples - skipped, real(0), 2 * real(size) + 8);
    }
    // Weights accumulate for the pending pixel and the next. A pixel is visited once no later sample can add to it.
    int pending = -1;
    real pending_weight = 0, next_weight = 0;
    const index_t count = index_t(at_least(visited, real(0)));
#pragma unroll 1
    for (index_t sample = 0; pending >= 0 || sample < count;) {
      int pixel = size;  // after the last sample, this flushes the pending pixels
      real fraction = 0;
      if (sample < count) {
        // An inverted region is walked backwards.
        const real number = skipped + real(bin_length < 0 ? count - 1 - sample : sample);
        const real position = bin_start + (number + real(0.5)) * bin_length / samples;
        if (!(position >= -1 && position <= real(size))) {
          sample = position > real(size) ? count : sample + 1;  // positions only rise
          continue;
        }
        const PixelPair around(position, size);
        pixel = around.first, fraction = around.fraction;
      }
      if (pending >= 0 && pixel > pending) {
        visit(pending, pending_weight);
        pending = (next_weight != 0 || pixel == pending + 1) && pending + 1 < size ? pending + 1 : -1;
        pending_weight = next_weight, next_weight = 0;
      } else {
        pending = pixel;
        pending_weight += (1 - fraction) * sample_weight, next_weight += fraction * sample_weight;
        ++sample;
      }
    }
  }
};

#endif

// Reads a batch of images, or up to MAX_FRAMES images of a list. Their addresses and layouts are kernel arguments.
// NV12 is read as RGB.
//
// Options, besides those of images.cuh:
//   IS_NV12  1 if the images are NV12
#include "common/images.cuh"

#pragma import cuvision._ops.regions.params: PADDING_IMAGE

constexpr int MAX_FRAMES = 32;
constexpr int COLOR_TERMS = 24;  // four sets of `Colors`
constexpr int BAD_IMAGE = -2;

// These change at each call, while the layouts belong to its plan.
struct FrameAddresses {
  uint64 pixels[MAX_FRAMES], chroma[MAX_FRAMES];
};

struct FrameLayouts {
  index_t channel_step[MAX_FRAMES], row_step[MAX_FRAMES], column_step[MAX_FRAMES];
  index_t chroma_channel_step[MAX_FRAMES], chroma_row_step[MAX_FRAMES], chroma_column_step[MAX_FRAMES];
  int height[MAX_FRAMES], width[MAX_FRAMES], colors[MAX_FRAMES];
  // The steps between the images of a batch, which uses only slot 0. For a list they are 0.
  index_t image_step, chroma_image_step;
  float color_terms[COLOR_TERMS];
  int channels, is_list;
  int first, count, total;  // this launch has the images [first, first + count) of the call's total
};

// `index` as an image's number, PADDING_IMAGE or BAD_IMAGE.
template <class T> INLINE int checked_image(T index, const FrameLayouts& layouts) {
  return index >= PADDING_IMAGE && index < layouts.total && T(int(index)) == index ? int(index) : BAD_IMAGE;
}

// Whether this launch writes the results that read `image`. The first launch also writes those that read none.
INLINE bool is_in_launch(int image, const FrameLayouts& layouts) {
  return uint32(at_least(image, 0) - layouts.first) < uint32(layouts.count) || (image < 0 && layouts.first == 0);
}

INLINE int slot_of(int image, const FrameLayouts& layouts) { return layouts.is_list && image >= 0 ? image - layouts.first : 0; }

struct Colors { float luma_gain, luma_bias, red_v, green_u, green_v, blue_u; };

struct Frame {
  const data_t* pixels;
  const uint8* chroma;
  index_t channel_step, row_step, column_step, chroma_channel_step, chroma_row_step, chroma_column_step;
  int height, width, channels;
  Colors colors;

  // The pack of channels from `channel` on, or zeros unless `is_inside`. The pixel must exist either way.
  INLINE Pack load(index_t channel, index_t row, index_t column, bool is_inside = true) const {
    const index_t offset = row * row_step + column * column_step;
    if constexpr (!IS_NV12) {
      return PackReader(pixels + channel * channel_step, channel_step, channels - int(channel)).load(offset, is_inside);
    } else {
      const uint8* pair = chroma + ((row >> 1) * chroma_row_step + (column >> 1) * chroma_column_step);
      const float y = widen(pixels[offset]), u = widen(pair[0]) - 128, v = widen(pair[chroma_channel_step]) - 128;
      const float terms[3] = {fma(v, colors.red_v, colors.luma_bias),
                              fma(u, colors.green_u, fma(v, colors.green_v, colors.luma_bias)),
                              fma(u, colors.blue_u, colors.luma_bias)};
      Pack rgb = filled_pack(0);
#pragma unroll
      for (int c = 0; c < 3; ++c) rgb.channel[c] = fmin(fmax(fma(y, colors.luma_gain, terms[c]), 0.f), is_inside ? 255.f : 0.f);
      return rgb;
    }
  }
};

// `image` must be in this launch. If it is negative, the frame must not be read.
INLINE Frame frame_of(int image, const FrameAddresses& addresses, const FrameLayouts& layouts) {
  const int slot = slot_of(image, layouts), at = 6 * layouts.colors[slot];
  const index_t number = at_least(image, 0);
  return {reinterpret_cast<const data_t*>(addresses.pixels[slot]) + number * layouts.image_step,
          reinterpret_cast<const uint8*>(addresses.chroma[slot]) + number * layouts.chroma_image_step,
          layouts.channel_step[slot], layouts.row_step[slot], layouts.column_step[slot],
          layouts.chroma_channel_step[slot], layouts.chroma_row_step[slot], layouts.chroma_column_step[slot],
          layouts.height[slot], layouts.width[slot], layouts.channels,
          {layouts.color_terms[at], layouts.color_terms[at + 1], layouts.color_terms[at + 2],
           layouts.color_terms[at + 3], layouts.color_terms[at + 4], layouts.color_terms[at + 5]}};
}

// From the gradient of a deformable convolution's columns, those of its offsets and its mask.
//
// Options are those of images.cuh, with DATA the compute type.
#include "deformation.cuh"

// Either gradient may be null.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
sample_gradients(Job job, Window window, Columns shape, Images images, const void* __restrict__ offsets,
                 Result offset, const void* __restrict__ masks, Result masking, const real* __restrict__ input,
                 const real* __restrict__ columns, void* of_offsets, Result of_offset, void* of_masks,
                 Result of_masking) {
  const Sample sample(job, window, shape, images, offsets, offset, masks, masking);
  real dots[4] = {};  // for each corner, the sum over channels of gradient times pixel
  sample.for_each<PACK>(job, shape, [&](index_t channel, index_t place, int remaining) {
    const PackReader reader(input + sample.image * images.image_step + channel, 1, remaining);
    const Pack grad = PackReader(columns, 1, remaining).load(place);
#pragma unroll
    for (int corner = 0; corner < 4; ++corner)
      dots[corner] += dot(reader.load(sample.offset(corner), sample.is_inside(corner)), grad, remaining);
  });
#pragma unroll
  for (int corner = 0; corner < 4; ++corner) dots[corner] = sum_over_lanes(dots[corner]);
  if (!sample.exists || threadIdx.x) return;

  const real left = sample.columns.weight[0], right = sample.columns.weight[1];
  const real upper = sample.rows.weight[0], lower = sample.rows.weight[1];
  const real above = fma(dots[0], left, dots[1] * right), below = fma(dots[2], left, dots[3] * right);
  const real across = fma(dots[1] - dots[0], upper, (dots[3] - dots[2]) * lower);
  const real mask = is_finite(left + upper) ? sample.mask : real(not_a_number());
  if (of_masks)
    store_one(fma(above, upper, below * lower), of_masks, of_masking.storage,
              sample.place_in(of_masking, sample.number));
  if (!of_offsets) return;
  const index_t at = sample.place_in(of_offset, 2 * sample.number);
  store_one((below - above) * mask, of_offsets, of_offset.storage, at);
  store_one(across * mask, of_offsets, of_offset.storage, at + of_offset.channel_step);
}

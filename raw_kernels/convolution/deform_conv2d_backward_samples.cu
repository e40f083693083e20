// The gradients of a deformable convolution's offsets and mask, from the gradient of its columns.
//
// Options are those of images.cuh, with DATA the compute type.
#include "convolution/deformation.cuh"

// blockDim.x adjacent threads own one sample and split its channels, and the first of them stores the gradients.
// Either gradient may be null.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
sample_gradients(BlockGeometry geometry, const void* __restrict__ offsets, const void* __restrict__ masks,
                 DeformationLayout layout, const real* __restrict__ input, const real* __restrict__ columns,
                 void* grad_offsets, void* grad_masks, DeformationLayout grad_layout) {
  const Sample sample(geometry, offsets, masks, layout);
  real dots[4] = {};  // for each corner, the sum over channels of gradient times pixel
  sample.for_each<PACK>(geometry, [&](index_t channel, index_t in_columns, int remaining) {
    const PackReader reader(input + sample.image * geometry.images.image_step + channel, 1, remaining);
    const Pack grad = PackReader(columns, 1, remaining).load(in_columns);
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
  const real slope_x = fma(dots[1] - dots[0], upper, (dots[3] - dots[2]) * lower);
  const real mask = is_finite(left + upper) ? sample.mask : real(not_a_number());
  if (grad_masks)
    store_one(fma(above, upper, below * lower), grad_masks, grad_layout.masks.storage,
              sample.pixel_offset(grad_layout.masks, sample.number));
  if (!grad_offsets) return;
  const index_t at = sample.pixel_offset(grad_layout.offsets, 2 * sample.number);
  store_one((below - above) * mask, grad_offsets, grad_layout.offsets.storage, at);
  store_one(slope_x * mask, grad_offsets, grad_layout.offsets.storage, at + grad_layout.offsets.channel_step);
}

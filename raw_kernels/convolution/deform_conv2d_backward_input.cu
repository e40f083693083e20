// The gradient of a deformable convolution's input, added into channels-last sums from the gradient of its columns.
//
// Options, in addition to those of images.cuh, with DATA the compute type:
//   EXACT  1 for the deterministic sums of atomic_sums.cuh
#include "convolution/deformation.cuh"
#include "common/atomic_sums.cuh"

// blockDim.x adjacent threads own one sample. They take adjacent channels, so that their atomic adds coalesce.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
input_gradient(BlockGeometry geometry, const void* __restrict__ offsets, const void* __restrict__ masks,
               DeformationLayout layout, const real* __restrict__ columns, void* totals, uint32* peaks,
               FixedPointPass summing) {
  const Sample sample(geometry, offsets, masks, layout);
  if (!sample.exists) return;
  const Sums<EXACT> sums = {totals, peaks, summing};
  sample.for_each<1>(geometry, [&](index_t channel, index_t in_columns, int) {
    const real grad = columns[in_columns];
#pragma unroll
    for (int corner = 0; corner < 4; ++corner)
      if (sample.is_inside(corner))
        sums.add(sample.image * geometry.images.image_step + sample.offset(corner) + channel,
                 grad * sample.weight(corner));
  });
}

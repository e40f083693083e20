// From the gradient of a deformable convolution's columns, adds into the channels-last sums of its input's.
//
// Options, beside those of images.cuh, with DATA the compute type:
//   EXACT  1 for the deterministic sums of sums.cuh
#include "deformation.cuh"
#include "sums.cuh"

// Adjacent threads take adjacent channels, so that their adds coalesce.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
input_gradient(Job job, Window window, Columns shape, Images images, const void* __restrict__ offsets,
               Result offset, const void* __restrict__ masks, Result masking, const real* __restrict__ columns,
               void* totals, uint32* peaks, Summing summing) {
  const Sample sample(job, window, shape, images, offsets, offset, masks, masking);
  if (!sample.exists) return;
  const Sums<EXACT> sums = {totals, peaks, summing};
  sample.for_each<1>(job, shape, [&](index_t channel, index_t place, int) {
    const real grad = columns[place];
#pragma unroll
    for (int corner = 0; corner < 4; ++corner)
      if (sample.is_inside(corner))
        sums.add(sample.image * images.image_step + sample.offset(corner) + channel, grad * sample.weight(corner));
  });
}

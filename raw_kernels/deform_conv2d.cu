// The columns of a deformable convolution, from channels-last images.
//
// Options are those of images.cuh.
#include "deformation.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, 1)
deform_conv2d(Job job, Window window, Columns shape, Images images, const void* __restrict__ offsets, Result offset,
              const void* __restrict__ masks, Result masking, const data_t* __restrict__ input,
              data_t* __restrict__ columns) {
  const Sample sample(job, window, shape, images, offsets, offset, masks, masking);
  if (!sample.exists) return;
  const Result adjacent = {0, 1, 0, 0, 0, VECTORED};
  sample.for_each<PACK>(job, shape, [&](index_t channel, index_t place, int remaining) {
    const PackReader reader(input + sample.image * images.image_step + channel, 1, remaining);
    Pack sum = {};
#pragma unroll
    for (int corner = 0; corner < 4; ++corner)
      add_weighted(sum, reader.load(sample.offset(corner), sample.is_inside(corner)), sample.weight(corner));
    store_as<data_t>(sum, columns, place, adjacent, remaining);
  });
}

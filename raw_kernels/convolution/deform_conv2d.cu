// The columns of a deformable convolution, from channels-last images.
//
// Options are those of images.cuh.
#include "convolution/deformation.cuh"

// blockDim.x adjacent threads own one sample, and take its channels a pack at a time.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
deform_conv2d(BlockGeometry geometry, const void* __restrict__ offsets, const void* __restrict__ masks,
              DeformationLayout layout, const data_t* __restrict__ input, data_t* __restrict__ columns) {
  const Sample sample(geometry, offsets, masks, layout);
  if (!sample.exists) return;
  const ArrayLayout adjacent = {0, 1, 0, 0, 0, VECTORED};
  sample.for_each<PACK>(geometry, [&](index_t channel, index_t in_columns, int remaining) {
    const PackReader reader(input + sample.image * geometry.images.image_step + channel, 1, remaining);
    Pack sum = {};
#pragma unroll
    for (int corner = 0; corner < 4; ++corner)
      add_weighted(sum, reader.load(sample.offset(corner), sample.is_inside(corner)), sample.weight(corner));
    store_as<data_t>(sum, columns, in_columns, adjacent, remaining);
  });
}

// Between two launches of multiclass_nms.cu, the whole GPU marks the waiting candidates that the first launch's
// suppressors overlap. The options are those of image_state.cuh.
#include "suppression/image_state.cuh"

// An image has `blocks` adjacent blocks, and a thread owns one candidate at a time.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
sweep_candidates(const box_t* boxes, rank_key* lists, int* states, MulticlassParams params, int blocks) {
  __shared__ BoxTile tile;
  __shared__ ImageState image;
  if (threadIdx.x == 0) image = ImageState(blockIdx.x / blocks, boxes, lists, states, params);
  __syncthreads();
  const Progress progress = *image.progress;
  if (progress.swept == progress.suppressors || progress.taken == progress.length) return;
#pragma unroll 1
  for (uint32 first = blockIdx.x % blocks * THREADS; first < uint32(progress.length); first += blocks * THREADS) {
    const uint32 position = first + threadIdx.x;
    const bool exists = position < uint32(progress.length);
    const Candidate candidate = exists ? image.list[position] : Candidate{0, 1};
    const bool is_open = is_waiting(candidate, progress);
    const CandidateBox box(image, candidate.pair());
    if (!box.survives(image, progress.swept, progress.suppressors, is_open, tile) && is_open)
      image.list[position].code |= 1;
  }
}

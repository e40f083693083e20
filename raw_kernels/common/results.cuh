// A result of any strides and any storage type. The type is a run-time argument, not a -D option: the switch on it
// happens once for a whole pack, outside every inner loop.
#include "common/images.cuh"
#include "common/storage.cuh"

// [K, C, H, W].
struct ArrayLayout {
  index_t image_step, channel_step, row_step, column_step;
  int storage;
  int has_packs;  // whether each pack of channels is adjacent, and aligned to its size or to 16 bytes
};

template <class T>
INLINE void store_as(const Pack& pack, void* output, index_t at, const ArrayLayout& result, int remaining) {
  struct alignas(PACK * sizeof(T) < 16 ? PACK * sizeof(T) : 16) Stored { T channel[PACK]; } stored;
#pragma unroll
  for (int c = 0; c < PACK; ++c) stored.channel[c] = stored_as<T>(pack.channel[c]);
  T* first = static_cast<T*>(output) + at;
  if (result.has_packs) {
    *reinterpret_cast<Stored*>(first) = stored;
  } else {
#pragma unroll
    for (int c = 0; c < PACK; ++c)
      if (VECTORED || c == 0 || c < remaining) first[c * result.channel_step] = stored.channel[c];
  }
}

// Writes a pack at element `at`, in the result's storage type. Only its first `remaining` channels exist.
INLINE void store_result(const Pack& pack, void* output, index_t at, const ArrayLayout& result, int remaining) {
  if (result.storage == AS_FLOAT32) store_as<float32>(pack, output, at, result, remaining);
  else if (result.storage == AS_FLOAT16) store_as<float16>(pack, output, at, result, remaining);
  else if (result.storage == AS_BFLOAT16) store_as<bfloat16>(pack, output, at, result, remaining);
  else if (result.storage == AS_UINT8) store_as<uint8>(pack, output, at, result, remaining);
  else if (result.storage == AS_UINT16) store_as<uint16>(pack, output, at, result, remaining);
  else store_as<float64>(pack, output, at, result, remaining);
}

// The reverse of store_result(), for a result's gradient. Missing channels read as zero.
INLINE Pack load_result(const void* __restrict__ input, index_t at, index_t channel_step, int storage, int remaining) {
  return with_storage<real>(input, storage, [&](const auto* values) {
    Pack pack;
#pragma unroll
    for (int c = 0; c < PACK; ++c)
      pack.channel[c] = VECTORED || c == 0 || c < remaining ? widen(values[at + c * channel_step]) : 0;
    return pack;
  });
}

// Arrays whose storage type is an argument, because they are read or written outside inner loops.
#include "numbers.cuh"

enum Storage { AS_FLOAT16, AS_BFLOAT16, AS_FLOAT32, AS_FLOAT64, AS_UINT8 };

// read(pointer), for an array of a type that widens to Real.
template <class Real, class Read> INLINE auto with_storage(const void* __restrict__ array, int storage, Read read) {
  if constexpr (sizeof(Real) == 4) {
    if (storage == AS_FLOAT16) return read(static_cast<const float16*>(array));
    if (storage == AS_BFLOAT16) return read(static_cast<const bfloat16*>(array));
  }
  return read(static_cast<const Real*>(array));
}

template <class Real> INLINE Real load_as(const void* __restrict__ array, int storage, int64 at) {
  return with_storage<Real>(array, storage, [at](const auto* values) { return widen(values[at]); });
}

// Calls use(a value of the type), for a float of any width.
template <class Use> INLINE void with_float_type(int storage, Use use) {
  if (storage == AS_FLOAT32) use(float32());
  else if (storage == AS_FLOAT16) use(float16());
  else if (storage == AS_BFLOAT16) use(bfloat16());
  else use(float64());
}

template <class Real> INLINE void store_one(Real value, void* array, int storage, int64 at) {
  with_float_type(storage, [&](auto stored) {
    using T = decltype(stored);
    static_cast<T*>(array)[at] = stored_as<T>(value);
  });
}

// Arrays whose storage type is a run-time argument, because they are read or written outside inner loops.
#include "common/numbers.cuh"

#pragma import cuvision._core.dtypes: AS_FLOAT16, AS_BFLOAT16, AS_FLOAT32, AS_FLOAT64, AS_UINT8, AS_UINT16

// Returns read(pointer), with `array` cast to its storage type, which must widen to Real.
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

// Calls use(T()), where T is the float type that `storage` names.
template <class Use> INLINE void with_float_type(int storage, Use use) {
  if (storage == AS_FLOAT32) use(float32());
  else if (storage == AS_FLOAT16) use(float16());
  else if (storage == AS_BFLOAT16) use(bfloat16());
  else use(float64());
}

INLINE double load_double(const void* __restrict__ array, int storage, int64 at) {
  double value = 0;
  with_float_type(storage, [&](auto stored) { value = widen(static_cast<const decltype(stored)*>(array)[at]); });
  return value;
}

template <class Real> INLINE void store_one(Real value, void* array, int storage, int64 at) {
  with_float_type(storage, [&](auto stored) {
    using T = decltype(stored);
    static_cast<T*>(array)[at] = stored_as<T>(value);
  });
}

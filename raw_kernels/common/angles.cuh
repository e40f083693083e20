// Angles in degrees. The library's sincos would need a stack frame, and is inexact at multiples of 90.
#include "common/numbers.cuh"

constexpr double PI = 3.14159265358979323846;

// The same angle, between -180 and 180.
template <class T> INLINE T wrap_degrees(T degrees) { return fma(rint(degrees / 360), T(-360), degrees); }

// The Taylor series of cos(x) (POWER = 0) or of sin(x) / x (POWER = 1) in Horner form, where `square` is x * x.
template <class T, int POWER, int LAST> INLINE T series(T square) {
  if constexpr (POWER >= LAST) return 1;
  else return fma(square * T(-1.0 / ((POWER + 1) * (POWER + 2))), series<T, POWER + 2, LAST>(square), T(1));
}

template <class T> struct Rotation {
  T cos, sin;
};

// The cosine and sine of angle - start, in degrees. Both angles must come from wrap_degrees().
template <class T> INLINE Rotation<T> cos_sin(T angle, T start = 0) {
  constexpr int LAST = sizeof(T) == 4 ? 9 : 16;
  // Recover the subtraction's rounding error (two-sum), which matters near multiples of 90.
  const T degrees = angle - start, from_start = angle - degrees;
  const T error = (angle - (degrees + from_start)) + (from_start - start);
  const T quarters = rint(degrees * T(1.0 / 90)), x = (degrees - quarters * 90 + error) * T(PI / 180);
  const T quadrant = quarters - floor(quarters * T(0.25)) * 4;
  Rotation<T> turn = {series<T, 0, LAST>(x * x), x * series<T, 1, LAST>(x * x)};
  if (quadrant == 1 || quadrant == 3) turn = {0 - turn.sin, turn.cos};
  if (quadrant >= 2) turn = {0 - turn.cos, 0 - turn.sin};
  return turn;
}

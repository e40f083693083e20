// Angles in degrees. The library's sincos would bring a stack frame, and miss right angles.
#include "numbers.cuh"

constexpr double PI = 3.14159265358979323846;

// The same angle, between -180 and 180.
template <class T> INLINE T within_a_turn(T degrees) { return fma(rint(degrees / 360), T(-360), degrees); }

// The Taylor series of the cosine (from 0) or of the sine over x (from 1), from the term x^POWER on.
template <class T, int POWER, int LAST> INLINE T series(T square) {
  if constexpr (POWER >= LAST) return 1;
  else return fma(square * T(-1.0 / ((POWER + 1) * (POWER + 2))), series<T, POWER + 2, LAST>(square), T(1));
}

template <class T> struct Turn {
  T cos, sin;
};

// Of angle - start, each within a turn.
template <class T> INLINE Turn<T> cos_sin(T angle, T start = 0) {
  constexpr int LAST = sizeof(T) == 4 ? 9 : 16;
  // What the subtraction rounds off matters where the two are nearly whole right angles apart.
  const T degrees = angle - start, from_start = angle - degrees;
  const T lost = (angle - (degrees + from_start)) + (from_start - start);
  const T quarters = rint(degrees * T(1.0 / 90)), x = (degrees - quarters * 90 + lost) * T(PI / 180);
  const T quadrant = quarters - floor(quarters * T(0.25)) * 4;
  Turn<T> turn = {series<T, 0, LAST>(x * x), x * series<T, 1, LAST>(x * x)};
  if (quadrant == 1 || quadrant == 3) turn = {0 - turn.sin, turn.cos};
  if (quadrant >= 2) turn = {0 - turn.cos, 0 - turn.sin};
  return turn;
}

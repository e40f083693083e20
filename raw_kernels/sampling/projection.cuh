// The coordinates that a matrix gives to a location.
#include "sampling/grids.cuh"
#include "common/matrices.cuh"

#pragma import cuvision._core.matrices: MIN_DIVISOR

INLINE Point project(const Matrix& matrix, const RowColumn& place) {
  const real x = real(place.column), y = real(place.row);
  Point point = {matrix.times(0, x, y, 1), matrix.times(1, x, y, 1), 0};
  real divisor = matrix.times(2, x, y, 1);
  if (divisor != 1) {
    if (divisor == 0) divisor = real(MIN_DIVISOR);
    point.x /= divisor, point.y /= divisor;
  }
  return point;
}

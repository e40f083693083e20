// Inverts and scales matrices that are on the GPU, as cuvision/_core/matrices.py does on the host.
//
// Options:
//   MATRIX  the matrices' storage type
//   REAL    the result's type
#include "common/numbers.cuh"

using matrix_t = MATRIX;
using real = REAL;

constexpr int THREADS = 64;

// The layout of the [matrices, rows, 3] input, and how to prepare it.
struct MatrixBatch {
  int64 matrix_step, row_step, column_step;
  double shift;
  int matrices, rows, inverts;
};

#pragma import cuvision._core.matrices: SINGULAR_TOLERANCE

INLINE double scale_of(const double (&m)[3][3]) { return fmax(fmax(fabs(m[2][0]), fabs(m[2][1])), fabs(m[2][2])); }

// The adjugate times the determinant's sign is the inverse, up to a positive factor. A singular matrix becomes NaN.
INLINE void invert(double (&m)[3][3]) {
  const double scale = scale_of(m);
  double scaled[3][3], determinant = 0, size = 0;
#pragma unroll
  for (int at = 0; at < 9; ++at) scaled[at / 3][at % 3] = m[at / 3][at % 3] / scale;
#pragma unroll
  for (int at = 0; at < 9; ++at) {
    const int row = at / 3, column = at % 3;
    const int top = (column + 1) % 3, bottom = (column + 2) % 3, left = (row + 1) % 3, right = (row + 2) % 3;
    const double plus = scaled[top][left] * scaled[bottom][right], minus = scaled[top][right] * scaled[bottom][left];
    m[row][column] = plus - minus;
    if (column == 0)
      determinant += scaled[0][row] * (plus - minus), size += fabs(scaled[0][row]) * (fabs(plus) + fabs(minus));
  }
  const double sign = !(fabs(determinant) > SINGULAR_TOLERANCE * size) ? not_a_number() : determinant > 0 ? 1 : -1;
#pragma unroll
  for (int at = 0; at < 9; ++at) m[at / 3][at % 3] *= sign;
}

// A thread owns one matrix.
extern "C" __global__ void __launch_bounds__(THREADS)
prepare_matrices(const matrix_t* __restrict__ matrices, MatrixBatch batch, real* __restrict__ out) {
  const int64 number = int64(blockIdx.x) * THREADS + threadIdx.x;
  if (number >= batch.matrices) return;
  double m[3][3] = {{}, {}, {0, 0, 1}};
#pragma unroll
  for (int row = 0; row < 3; ++row)
#pragma unroll
    for (int column = 0; column < 3; ++column)
      if (row < batch.rows)
        m[row][column] =
            widen(matrices[number * batch.matrix_step + row * batch.row_step + column * batch.column_step]);

  if (batch.inverts) invert(m);
  if (batch.shift != 0) {
#pragma unroll
    for (int row = 0; row < 3; ++row) m[row][2] -= batch.shift * (m[row][0] + m[row][1]);
#pragma unroll
    for (int at = 0; at < 6; ++at) m[at / 3][at % 3] += batch.shift * m[2][at % 3];
  }
  const double scale = scale_of(m);
#pragma unroll
  for (int at = 0; at < 9; ++at) out[9 * number + at] = real(m[at / 3][at % 3] / scale);
}

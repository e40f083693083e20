// Matrices as cuvision/_core/matrices.py or prepare_matrices.cu leaves them. `real` comes from the includer.

// The one matrix, unless the kernel is given a [B, 9] table.
struct Matrices {
  real entry[9];
  int step;  // through the table: 9, or 0 if one serves every image
};

struct Matrix {
  real entry[9];

  INLINE Matrix(const Matrices& matrices, const real* __restrict__ table, int64 image) {
#pragma unroll
    for (int at = 0; at < 9; ++at) {
      entry[at] = matrices.entry[at];
      if (table) entry[at] = table[image * matrices.step + at];
    }
  }

  // A row times (x, y, one): a point for 1, and a direction for 0.
  INLINE real times(int row, real x, real y, real one) const {
    return fma(x, entry[3 * row], fma(y, entry[3 * row + 1], entry[3 * row + 2] * one));
  }
};

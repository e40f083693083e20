// Matrices as prepared by cuvision/_core/matrices.py or prepare_matrices.cu. The including file defines `real`.

// A single matrix by value. `entry` is ignored if the kernel is given a [B, 9] table.
struct Matrices {
  real entry[9];
  int step;  // between the table's matrices: 9, or 0 if one serves every image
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

  // The dot product of a row with (x, y, one), where `one` is 1 for a point and 0 for a direction.
  INLINE real times(int row, real x, real y, real one) const {
    return fma(x, entry[3 * row], fma(y, entry[3 * row + 1], entry[3 * row + 2] * one));
  }
};

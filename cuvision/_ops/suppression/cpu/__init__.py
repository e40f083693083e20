"""numba kernels for non-maximum suppression."""

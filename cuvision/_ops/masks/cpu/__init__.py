"""numba kernels for the mask ops."""

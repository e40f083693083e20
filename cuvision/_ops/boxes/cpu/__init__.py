"""numba kernels for the box ops."""

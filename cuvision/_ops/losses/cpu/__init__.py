"""numba kernels for the losses."""

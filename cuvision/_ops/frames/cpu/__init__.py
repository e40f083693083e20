"""numba kernels for the ops on frames."""

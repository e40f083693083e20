"""The numba kernels of the sampling ops."""

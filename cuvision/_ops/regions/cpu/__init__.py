"""The numba kernels of the region ops."""

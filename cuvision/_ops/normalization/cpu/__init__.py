"""The numba kernels of batch normalisation, and their launchers."""

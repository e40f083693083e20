"""The numba kernels of the poolings, and their launchers."""

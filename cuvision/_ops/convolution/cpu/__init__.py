"""The numba kernels of the convolutions, and their launchers."""

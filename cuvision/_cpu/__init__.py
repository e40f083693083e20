"""The NumPy backend: numba kernels, and the threads that run them."""

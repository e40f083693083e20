"""The CuPy backend: launch code for the sources in ``raw_kernels``."""

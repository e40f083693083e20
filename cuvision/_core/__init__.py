"""Code shared by the ops and both backends. numba and CuPy are imported only when needed."""

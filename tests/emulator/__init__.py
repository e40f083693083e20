"""Real CuPy, running real launch code and ``.cu`` source on the CPU. See ``run``."""

"""The launch code for the CUDA kernels in ``raw_kernels/regions``."""

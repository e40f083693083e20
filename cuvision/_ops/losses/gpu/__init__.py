"""Launch code for the CUDA kernels in ``raw_kernels/losses``."""

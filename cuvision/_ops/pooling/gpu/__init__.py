"""Launchers of the CUDA kernels in ``raw_kernels/pooling``."""

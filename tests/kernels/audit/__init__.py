"""What can be learnt of the GPU backend with no GPU. `make audit` writes it into docs/gpu.md."""

"""Other libraries as they behave on a GPU, on top of CuPy, for machines where they cannot run."""

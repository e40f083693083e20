"""What the ops and both backends share. Nothing here imports numba or CuPy until it must."""

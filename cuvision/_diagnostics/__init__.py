"""What `python -m cuvision` does: describe an install, check it, and compile ahead."""

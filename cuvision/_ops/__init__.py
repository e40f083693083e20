"""The public ops, one to a file: a docstring, validation and one call into a backend."""

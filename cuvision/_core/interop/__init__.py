"""Other frameworks' arrays: `view` takes them in, and `export` gives results back."""

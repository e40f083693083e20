"""The public ops, with their docstrings and validation, and the steps that families share."""

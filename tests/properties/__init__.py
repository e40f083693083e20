"""Seeded calls of every op, each with what its reference gives."""

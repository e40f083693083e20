"""Fetching the rows that detections point to."""

import numpy as np

from cuvision._core.dtypes import Array


def gather_rows(source: Array, indices: Array, out: Array) -> None:
    """Fill [B, D, K] `out` from [B, N, K]. A negative index gives zeros."""
    images, picks = np.nonzero(indices >= 0)
    out.fill(0)
    out[images, picks] = source[images, indices[images, picks]]

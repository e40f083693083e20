"""Matrix products, by NumPy's BLAS."""

from collections.abc import Iterator

import numpy as np

from cuvision._core.dtypes import Array
from cuvision._core.forks import without_forks

_MOST_TERMS = 1 << 33  # multiply-adds: a fifth of a second on one core


def matmul(first: Array, second: Array, out: Array) -> None:
    """BLAS cannot be interrupted, so a long product is taken in parts."""
    terms = out.size * first.shape[-1]
    if terms > _MOST_TERMS and max(out.shape) > 1:
        for part in _halves(first, second, out):
            matmul(*part)
        return
    with np.errstate(all="ignore"):
        without_forks(lambda: np.matmul(first, second, out=out))


def _halves(first: Array, second: Array, out: Array) -> Iterator[tuple[Array, Array, Array]]:
    """Two products that make up this one, along the longest axis of its result."""
    axis = int(np.argmax(out.shape)) - out.ndim
    stack = out.shape[:-2]
    first, second = (np.broadcast_to(each, stack + each.shape[-2:]) for each in (first, second))
    lefts = [first] * 2 if axis == -1 else np.array_split(first, 2, axis)
    rights = [second] * 2 if axis == -2 else np.array_split(second, 2, axis)
    return zip(lefts, rights, np.array_split(out, 2, axis), strict=True)

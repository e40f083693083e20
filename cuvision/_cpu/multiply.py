"""Matrix products, by NumPy's BLAS."""

import numpy as np

from cuvision._core.dtypes import Array


def multiply(first: Array, second: Array, out: Array) -> None:
    with np.errstate(all="ignore"):
        np.matmul(first, second, out=out)

"""Matrix products, by NumPy's BLAS."""

import numpy as np

from cuvision._core.dtypes import Array
from cuvision._core.forks import without_forks


def matmul(first: Array, second: Array, out: Array) -> None:
    with np.errstate(all="ignore"):
        without_forks(lambda: np.matmul(first, second, out=out))

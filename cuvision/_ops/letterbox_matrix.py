"""The matrix that fits an image into a detector's input."""

from collections.abc import Sequence

import numpy as np

from cuvision._core.checks import check_size
from cuvision._core.dtypes import Array


def letterbox_matrix(input_size: int | Sequence[int], output_size: int | Sequence[int]) -> Array:
    """The matrix for `warp` that scales an image to fit, keeps its aspect ratio and centres it.

    Parameters
    ----------
    input_size, output_size : int or (height, width)

    Returns
    -------
    [2, 3] float64 NumPy array
        From input to output, with pixel centres on integers. The image's outer edges meet the
        output's along one axis. Along the other, the two margins are equal and are not rounded.

    Examples
    --------
    >>> import cuvision
    >>> cuvision.letterbox_matrix((720, 1280), 640).tolist()
    [[0.5, 0.0, -0.25], [0.0, 0.5, 139.75]]
    """
    height, width = check_size("letterbox_matrix", "input_size", input_size)
    rows, columns = check_size("letterbox_matrix", "output_size", output_size)
    scale = min(rows / height, columns / width)
    left, top = (columns - 1 - scale * (width - 1)) / 2, (rows - 1 - scale * (height - 1)) / 2
    return np.array([[scale, 0, left], [0, scale, top]])

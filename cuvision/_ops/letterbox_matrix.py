"""The matrix that fits an image into a detector's input."""

from collections.abc import Sequence

import numpy as np

from cuvision._core.checks import check_flag, check_size
from cuvision._core.dtypes import Array
from cuvision._core.frameworks import untraced


@untraced
def letterbox_matrix(
    input_size: int | Sequence[int],
    output_size: int | Sequence[int],
    *,
    center: bool = True,
    upscale: bool = True,
) -> Array:
    """The matrix for `warp` that scales an image to fit, and places it on whole pixels.

    With r the smaller ratio of the output's sides to the input's, each side becomes
    ``max(round(side * r), 1)``, as in YOLO's training.

    Parameters
    ----------
    input_size, output_size : int or (height, width)
    center : bool
        True places the image at ``margin // 2``, and False at the top left corner.
    upscale : bool
        False leaves an image that already fits at its own size.

    Returns
    -------
    [2, 3] float64 NumPy array
        From input to output, with pixel centres on integers. Each axis has its own gain.

    Examples
    --------
    >>> import cuvision
    >>> cuvision.letterbox_matrix((720, 1280), 640).tolist()
    [[0.5, 0.0, -0.25], [0.0, 0.5, 139.75]]
    """
    op = "letterbox_matrix"
    height, width = check_size(op, "input_size", input_size)
    rows, columns = check_size(op, "output_size", output_size)
    is_centred, ratio = check_flag(op, "center", center), min(rows / height, columns / width)
    if not check_flag(op, "upscale", upscale):
        ratio = min(ratio, 1)

    def fit(side: int, room: int) -> tuple[float, float]:
        resized = max(round(side * ratio), 1)
        gain, margin = resized / side, (room - resized) // 2 if is_centred else 0
        return gain, margin + (gain - 1) / 2

    (across, left), (down, top) = fit(width, columns), fit(height, rows)
    return np.array([[across, 0, left], [0, down, top]])

"""Clipping boxes to an image."""

import math
from typing import Any

from cuvision._core.arrays import take_arrays
from cuvision._core.boxes import check_boxes
from cuvision._core.casting import geometry_dtype
from cuvision._core.checks import check_number, check_threshold, is_sequence
from cuvision._core.devices import backend_for, converted
from cuvision._core.dtypes import FLOAT32, Array, compute_dtype, exact_float_dtype
from cuvision._core.operation import operation

_OP = "clip_boxes_to_image"


@operation("boxes")
def clip_boxes_to_image(boxes: Array, size: tuple[float, float]) -> Array:
    """Move each x of xyxy boxes into [0, width], and each y into [0, height].

    Parameters
    ----------
    boxes : [..., 4] array
    size : (height, width)

    Returns
    -------
    array
        With the shape and dtype of `boxes`, but integers become float32 if `size` has a fraction.
        NaN stays NaN.

    Examples
    --------
    >>> import cuvision
    >>> cuvision.clip_boxes_to_image([[-5, 10, 700, 500]], (480, 640))
    array([[  0,  10, 640, 480]])
    """
    (boxes,) = take_arrays(_OP, boxes=boxes)
    boxes = check_boxes(_OP, "boxes", boxes, None, "...")
    extent = _check_extent(size)
    dtype = geometry_dtype(boxes.dtype)
    if dtype.kind in "iu" and any(math.isfinite(side) and side % 1 for side in extent):
        dtype = FLOAT32
    readable = exact_float_dtype(dtype)
    height, width = (check_threshold(_OP, "size", side, compute_dtype(readable)) for side in extent)
    clipped = backend_for(boxes, _OP)(converted(boxes, readable), height, width)
    return converted(clipped, dtype)


def _check_extent(size: Any) -> tuple[float, float]:
    """Unlike other sizes this may be a fraction, as for boxes in units of the image."""
    if not is_sequence(size) or len(size) != 2:
        error, hint = (
            (ValueError, "; pass image.shape[:2]") if is_sequence(size) else (TypeError, "")
        )
        raise error(f"{_OP}: size must be (height, width), got {size!r}{hint}")
    height, width = check_number(_OP, "size[0]", size[0]), check_number(_OP, "size[1]", size[1])
    if not (height >= 0 and width >= 0):
        raise ValueError(f"{_OP}: size must be at least 0, got {size!r}")
    return height, width

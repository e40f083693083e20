"""Clipping boxes to an image."""

import math
from collections.abc import Iterator
from typing import Any

from cuvision._core.arrays import take_arrays
from cuvision._core.autocast import geometry_dtype
from cuvision._core.checks import check_number, check_threshold, is_sequence
from cuvision._core.devices import backend_for, converted
from cuvision._core.dispatch.entries import samples_of, shape_function
from cuvision._core.dispatch.operation import operation
from cuvision._core.dispatch.samples import Arguments, SampleData, arguments
from cuvision._core.dispatch.specs import ArraySpec
from cuvision._core.dtypes import FLOAT32, compute_dtype_for, exact_float_dtype
from cuvision._ops.boxes.formats import check_boxes
from cuvision.typing import Array, ArrayLike


@operation("boxes", batching="broadcast")
def clip_boxes_to_image(boxes: ArrayLike, size: tuple[float, float]) -> Array:
    """Clamp each x of xyxy boxes to [0, width], and each y to [0, height].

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
    result, taken, bounds = _check("clip_boxes_to_image", boxes, size)
    readable = converted(taken, exact_float_dtype(result.dtype))
    clipped = backend_for(taken, "boxes.per_box").clip_boxes_to_image(readable, *bounds)
    return converted(clipped, result.dtype)


@shape_function(clip_boxes_to_image)
def _check(op: str, boxes: Any, size: Any) -> tuple[ArraySpec, Array, list[float]]:
    (boxes,) = take_arrays(op, boxes=boxes)
    boxes = check_boxes(op, "boxes", boxes, None, "...")
    extent = _check_extent(op, size)
    dtype = geometry_dtype(boxes.dtype)
    if dtype.kind in "iu" and any(math.isfinite(side) and side % 1 for side in extent):
        dtype = FLOAT32
    compute_dtype = compute_dtype_for(exact_float_dtype(dtype))
    bounds = [check_threshold(op, "size", side, compute_dtype) for side in extent]
    return ArraySpec(boxes.shape, dtype), boxes, bounds


def _check_extent(op: str, size: Any) -> tuple[float, float]:
    """Return (height, width). Unlike other sizes these may be fractions, for normalised boxes."""
    if not is_sequence(size) or len(size) != 2:
        error, hint = (
            (ValueError, "; pass image.shape[:2]") if is_sequence(size) else (TypeError, "")
        )
        raise error(f"{op}: size must be (height, width), got {size!r}{hint}")
    height, width = check_number(op, "size[0]", size[0]), check_number(op, "size[1]", size[1])
    if not (height >= 0 and width >= 0):
        raise ValueError(f"{op}: size must be at least 0, got {size!r}")
    return height, width


@samples_of(clip_boxes_to_image)
def _samples(data: SampleData) -> Iterator[Arguments]:
    yield arguments(data.boxes(20), (100, 120))

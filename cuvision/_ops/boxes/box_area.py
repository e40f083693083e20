"""The areas of boxes."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from cuvision._core.arrays import take_arrays
from cuvision._core.checks import check_choice
from cuvision._core.devices import backend_for, converted, module_of
from cuvision._core.dispatch.entries import samples_of, shape_function
from cuvision._core.dispatch.operation import operation
from cuvision._core.dispatch.placeholders import array_code
from cuvision._core.dispatch.samples import Arguments, SampleData, arguments
from cuvision._core.dispatch.specs import ArraySpec
from cuvision._core.dtypes import FLOAT64, INDEX, compute_dtype_for
from cuvision._ops.boxes.formats import FORMATS, XYXY, XYXYXYXY, as_floats, check_boxes
from cuvision.typing import Array, ArrayLike, BoxFormat


@operation("boxes", batching="broadcast")
def box_area(boxes: ArrayLike, fmt: BoxFormat = "xyxy") -> Array:
    """Each box's width times its height, or the area inside its four corners.

    Parameters
    ----------
    boxes : [..., K] array
    fmt : str
        Any format of `box_convert`. Four corners may be wound either way.

    Returns
    -------
    [...] array
        float32, or float64 for float64 boxes. Integer boxes give exact int64 areas, which saturate,
        except in xyxyxyxy, whose area can be a fraction. A box inverted on one axis has a negative
        area.

    Examples
    --------
    >>> import cuvision
    >>> cuvision.box_area([[10, 20, 50, 40]])
    array([800])
    """
    result, taken, box_format = _check("box_area", boxes, fmt)
    if result.dtype == INDEX:
        return _integer_areas(taken, box_format)
    areas = backend_for(taken, "boxes.per_box").box_area(as_floats(taken), box_format)
    return converted(areas, result.dtype)


@shape_function(box_area)
def _check(op: str, boxes: Any, fmt: str) -> tuple[ArraySpec, Array, int]:
    (boxes,) = take_arrays(op, boxes=boxes)
    box_format = check_choice(op, "fmt", fmt, FORMATS)
    boxes = check_boxes(op, "boxes", boxes, fmt, "...")
    is_exact = boxes.dtype.kind in "iu" and box_format != XYXYXYXY
    dtype = INDEX if is_exact else compute_dtype_for(boxes.dtype)
    return ArraySpec(boxes.shape[:-1], dtype), boxes, box_format


@array_code
def _integer_areas(boxes: Array, box_format: int) -> Array:
    sizes = boxes[..., 2:4].astype(INDEX, order="C")
    if box_format == XYXY:
        sizes -= boxes[..., :2].astype(INDEX)
    widths, heights = sizes[..., :1], sizes[..., 1:]
    areas, estimate = widths * heights, widths.astype(FLOAT64) * heights
    # An int64 product that overflowed differs from the float estimate by a multiple of 2**64.
    xp, limits = module_of(boxes), np.iinfo(INDEX)
    saturated = xp.where(estimate > 0, limits.max, limits.min)
    return xp.where(abs(estimate - areas) > 2.0**62, saturated, areas)[..., 0]


@samples_of(box_area)
def _samples(data: SampleData) -> Iterator[Arguments]:
    yield arguments(data.boxes(20))

"""The areas of boxes."""

import numpy as np

from cuvision._core.arrays import take_arrays
from cuvision._core.boxes import FORMATS, XYXY, XYXYXYXY, as_floats, check_boxes, rounded_for
from cuvision._core.checks import check_choice
from cuvision._core.devices import backend_for, module_of
from cuvision._core.dtypes import FLOAT64, INDEX, Array
from cuvision._core.operation import operation
from cuvision._core.placeholders import array_code


@operation("boxes")
def box_area(boxes: Array, fmt: str = "xyxy") -> Array:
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
    op = "box_area"
    (boxes,) = take_arrays(op, boxes=boxes)
    box_format = check_choice(op, "fmt", fmt, FORMATS)
    boxes = check_boxes(op, "boxes", boxes, fmt, "...")
    if boxes.dtype.kind not in "iu" or box_format == XYXYXYXY:
        return rounded_for(backend_for(boxes, op)(as_floats(boxes), box_format), boxes)
    return _integer_areas(boxes, box_format)


@array_code
def _integer_areas(boxes: Array, box_format: int) -> Array:
    sizes = boxes[..., 2:4].astype(INDEX, order="C")
    if box_format == XYXY:
        sizes -= boxes[..., :2].astype(INDEX)
    widths, heights = sizes[..., :1], sizes[..., 1:]
    areas, rough = widths * heights, widths.astype(FLOAT64) * heights
    # A product that has wrapped is off by a multiple of 2**64.
    xp, limits = module_of(boxes), np.iinfo(INDEX)
    saturated = xp.where(rough > 0, limits.max, limits.min)
    return xp.where(abs(rough - areas) > 2.0**62, saturated, areas)[..., 0]

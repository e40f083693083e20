"""Conversion between box formats."""

import numpy as np

from cuvision._core.arrays import take_arrays
from cuvision._core.boxes import FORMATS, WIDTHS, XYWH, XYXY, as_floats, check_boxes, rounded_for
from cuvision._core.casting import geometry_dtype
from cuvision._core.checks import check_choice
from cuvision._core.devices import backend_for, converted
from cuvision._core.dtypes import INDEX, Array
from cuvision._core.operation import operation
from cuvision._core.placeholders import array_code


@operation("boxes")
def box_convert(boxes: Array, in_fmt: str, out_fmt: str) -> Array:
    """Give boxes in another format.

    ========  ==================================================================================
    xyxy      the top left corner and the bottom right one
    xywh      the top left corner, the width and the height
    cxcywh    the centre, the width and the height
    cxcywhr   as cxcywh, then degrees turned about the centre, counter-clockwise on screen
    xywhr     as xywh, then degrees turned about that corner
    xyxyxyxy  four corners, from the one that was top left, first along the width
    ========  ==================================================================================

    Parameters
    ----------
    boxes : [..., K] array
    in_fmt, out_fmt : str
        Both axis-aligned, or both rotated.

    Returns
    -------
    array
        In the dtype of `boxes`. Integers become float32, except between xyxy and xywh, where they
        are computed in int64 and saturate at a narrower type's limits.

    Notes
    -----
    Four corners are taken to be a rectangle, wound either way. Its angle comes out in [-180, 180].

    Examples
    --------
    >>> import cuvision
    >>> cuvision.box_convert([[10, 20, 50, 40]], "xyxy", "xywh")
    array([[10, 20, 40, 20]])
    >>> cuvision.box_convert([[0, 0, 4, 2, 90]], "cxcywhr", "xyxyxyxy")
    array([[-1.,  2., -1., -2.,  1., -2.,  1.,  2.]], dtype=float32)
    """
    op = "box_convert"
    (boxes,) = take_arrays(op, boxes=boxes)
    source = check_choice(op, "in_fmt", in_fmt, FORMATS)
    target = check_choice(op, "out_fmt", out_fmt, FORMATS)
    if (WIDTHS[source] == 4) != (WIDTHS[target] == 4):
        kind, remedy = (
            ("axis-aligned", "convert to 'cxcywh' and append an angle of 0")
            if WIDTHS[source] == 4
            else ("rotated", "for the enclosing box, take the least and greatest of 'xyxyxyxy'")
        )
        raise ValueError(
            f"{op}: out_fmt must be {kind}, as in_fmt={in_fmt!r} is, got {out_fmt!r}; {remedy}"
        )
    boxes = check_boxes(op, "boxes", boxes, in_fmt, "...")
    boxes = converted(boxes, geometry_dtype(boxes.dtype))
    if source == target:
        return boxes.copy()
    if boxes.dtype.kind in "iu" and {source, target} == {XYXY, XYWH}:
        return _convert_integers(boxes, target)
    return rounded_for(backend_for(boxes, op)(as_floats(boxes), source, target), boxes)


@array_code
def _convert_integers(boxes: Array, target: int) -> Array:
    limits = np.iinfo(boxes.dtype)
    wide = boxes.astype(INDEX, order="C")
    wide[..., 2:] += wide[..., :2] if target == XYXY else -wide[..., :2]
    if boxes.dtype == INDEX:
        return wide
    return wide.clip(limits.min, min(limits.max, 2**63 - 1)).astype(boxes.dtype)

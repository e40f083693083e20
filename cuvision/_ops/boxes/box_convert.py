"""Conversion between box formats."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from cuvision._core.arrays import take_arrays
from cuvision._core.autocast import geometry_dtype
from cuvision._core.backward import as_gradient_of, backward_of, check_grad_output
from cuvision._core.checks import check_choice
from cuvision._core.devices import backend_for, converted
from cuvision._core.dispatch.entries import samples_of, shape_function
from cuvision._core.dispatch.operation import operation
from cuvision._core.dispatch.placeholders import array_code
from cuvision._core.dispatch.samples import Arguments, SampleData, arguments
from cuvision._core.dispatch.specs import ArraySpec
from cuvision._core.dtypes import INDEX, compute_dtype_for
from cuvision._ops.boxes.formats import (
    FORMATS,
    WIDTHS,
    XYWH,
    XYXY,
    as_floats,
    check_boxes,
    float_result_dtype,
)
from cuvision.typing import Array, ArrayLike, BoxFormat


@operation("boxes", differentiable=("boxes",), shape_only=("boxes",), batching="broadcast")
def box_convert(boxes: ArrayLike, in_fmt: BoxFormat, out_fmt: BoxFormat) -> Array:
    """Convert boxes to another format.

    ========  ==================================================================================
    xyxy      the top left corner and the bottom right one
    xywh      the top left corner, the width and the height
    cxcywh    the centre, the width and the height
    cxcywhr   as cxcywh, then the rotation about the centre in degrees, counter-clockwise on screen
    xywhr     as xywh, then the rotation about that corner in degrees
    xyxyxyxy  four corners, starting at the unrotated top left and going first along the width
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
    result, taken, source, target = _check("box_convert", boxes, in_fmt, out_fmt)
    taken = converted(taken, geometry_dtype(taken.dtype))
    if source == target:
        return taken.copy()
    if result.dtype.kind in "iu":
        return _convert_integers(taken, target)
    floats = backend_for(taken, "boxes.per_box").box_convert(as_floats(taken), source, target)
    return converted(floats, result.dtype)


def _check_axis_aligned(op: str, arguments: dict[str, Any]) -> None:
    if WIDTHS[FORMATS[arguments["in_fmt"]]] != 4:
        raise ValueError(
            f"{op}: only axis-aligned formats have a gradient, got in_fmt={arguments['in_fmt']!r}; "
            "box_iou takes 'cxcywhr' and 'xywhr' as they are"
        )


@backward_of(box_convert, check=_check_axis_aligned)
def box_convert_backward(
    grad_output: ArrayLike, boxes: ArrayLike, in_fmt: BoxFormat, out_fmt: BoxFormat
) -> Array:
    """The gradient of `box_convert`'s boxes, between axis-aligned formats.

    Parameters
    ----------
    grad_output : [..., 4] array
        The gradient of the result, in any real dtype.
    boxes, in_fmt, out_fmt
        As they were given to `box_convert`. Nothing is read from `boxes`.

    Returns
    -------
    array
        With the shape and dtype of `boxes`; integers get floats.

    Examples
    --------
    >>> import cuvision
    >>> cuvision.box_convert_backward([[0, 0, 1, 0]], [[5, 5, 4, 2]], "cxcywh", "xyxy")
    array([[1. , 0. , 0.5, 0. ]], dtype=float32)
    """
    op = "box_convert_backward"
    grads, given = take_arrays(op, grad_output=grad_output, boxes=boxes)
    spec, _, source, target = _check(op, given, in_fmt, out_fmt)
    _check_axis_aligned(op, {"in_fmt": in_fmt})
    grads = check_grad_output(op, grads, spec.shape, given.dtype)
    launch = backend_for(grads, "boxes.per_box").box_convert_backward
    return as_gradient_of(given, launch(grads, source, target), compute_dtype_for(given.dtype))


@shape_function(box_convert)
def _check(op: str, boxes: Any, in_fmt: str, out_fmt: str) -> tuple[ArraySpec, Array, int, int]:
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
    dtype = geometry_dtype(boxes.dtype)
    if source != target and not (dtype.kind in "iu" and {source, target} == {XYXY, XYWH}):
        dtype = float_result_dtype(dtype)
    return ArraySpec((*boxes.shape[:-1], WIDTHS[target]), dtype), boxes, source, target


@array_code
def _convert_integers(boxes: Array, target: int) -> Array:
    limits = np.iinfo(boxes.dtype)
    wide = boxes.astype(INDEX, order="C")
    wide[..., 2:] += wide[..., :2] if target == XYXY else -wide[..., :2]
    if boxes.dtype == INDEX:
        return wide
    return wide.clip(limits.min, min(limits.max, 2**63 - 1)).astype(boxes.dtype)


@samples_of(box_convert_backward)
def _axis_aligned_samples(data: SampleData) -> Iterator[Arguments]:
    yield arguments(data.boxes(20), "xyxy", "cxcywh")


@samples_of(box_convert)
def _samples(data: SampleData) -> Iterator[Arguments]:
    yield from _axis_aligned_samples(data)
    yield arguments(data.boxes(20, is_rotated=True), "cxcywhr", "xyxyxyxy")

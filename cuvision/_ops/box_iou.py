"""Intersection over union, and its variants."""

import math
from typing import Any

import numpy as np

from cuvision._core.arrays import take_arrays
from cuvision._core.batches import batch_views
from cuvision._core.boxes import (
    COMPLETE,
    DISTANCE,
    FORMATS,
    GENERALIZED,
    METRICS,
    XYXY,
    Comparison,
    as_floats,
    check_boxes,
)
from cuvision._core.checks import check_choice, check_eps, check_flag
from cuvision._core.devices import backend_for, broadcast_to, converted, new_result
from cuvision._core.dtypes import FLOAT32, FLOAT64, Array, compute_dtype
from cuvision._core.operation import operation
from cuvision._core.outputs import take_output


@operation("boxes1", "boxes2", "out")
def box_iou(
    boxes1: Array,
    boxes2: Array,
    fmt: str = "xyxy",
    *,
    metric: str = "iou",
    paired: bool = False,
    out: Array | None = None,
) -> Array:
    """The overlap of each of some boxes with each of some others.

    Parameters
    ----------
    boxes1 : [..., N, K] array
    boxes2 : [..., M, K] array
        The leading axes broadcast.
    fmt : str
        Any format of `box_convert`. Four corners may be any convex shape, wound either way.
    metric : {"iou", "ios"}
        Divide the intersection by the union, or by the smaller of the two areas.
    paired : bool
        Compare only each box with the one at its own position. N and M then broadcast too.
    out : array, optional
        Where to write the result, with its shape and dtype and any strides. It is returned.

    Returns
    -------
    [..., N, M] array, or [..., N] if `paired`
        float32, or float64 if either set of boxes is.

    Notes
    -----
    An overlap that would divide by zero is 0. A rotated overlap is always within [0, 1] and the
    same both ways round, and is 0 if either box is empty, inverted or not finite.

    Examples
    --------
    >>> import cuvision
    >>> cuvision.box_iou([[0, 0, 4, 4]], [[0, 0, 4, 2], [8, 8, 9, 9]])
    array([[0.5, 0. ]], dtype=float32)
    >>> cuvision.box_iou([[0, 0, 200, 50, 117]], [[0, 0, 199, 50, 117]], "cxcywhr")
    array([[0.995]], dtype=float32)
    """
    op = "box_iou"
    comparison = Comparison(
        check_choice(op, "fmt", fmt, FORMATS), check_choice(op, "metric", metric, METRICS), 0.0
    )
    return _compare(op, boxes1, boxes2, comparison, fmt, check_flag(op, "paired", paired), out)


@operation("boxes1", "boxes2")
def generalized_box_iou(boxes1: Array, boxes2: Array) -> Array:
    """The IoU, less the share of the two boxes' hull that neither covers.

    The boxes are xyxy. Their shapes and dtypes, and the result's, are as in `box_iou`. Finite boxes
    give a finite result, here and in the distance and complete IoU: a ratio that would divide by
    zero is 0. Any other box gives NaN.

    Examples
    --------
    >>> import cuvision
    >>> cuvision.generalized_box_iou([[0, 0, 1, 1]], [[3, 0, 4, 1]])
    array([[-0.5]], dtype=float32)
    """
    return _compare("generalized_box_iou", boxes1, boxes2, Comparison(XYXY, GENERALIZED, 0.0))


@operation("boxes1", "boxes2")
def distance_box_iou(boxes1: Array, boxes2: Array, eps: float = 1e-7) -> Array:
    """The IoU, less the squared distance between the centres over the hull's squared diagonal.

    The boxes are xyxy. Their shapes and dtypes, and the result's, are as in `box_iou`. `eps` is
    added to the divisor.

    Examples
    --------
    >>> import cuvision
    >>> cuvision.distance_box_iou([[0, 0, 1, 3]], [[3, 0, 4, 3]])
    array([[-0.35999998]], dtype=float32)
    """
    op = "distance_box_iou"
    return _compare(op, boxes1, boxes2, Comparison(XYXY, DISTANCE, check_eps(op, eps)))


@operation("boxes1", "boxes2")
def complete_box_iou(boxes1: Array, boxes2: Array, eps: float = 1e-7) -> Array:
    """`distance_box_iou`, less a penalty for unlike aspect ratios.

    The penalty is ``v**2 / (1 - iou + v + eps)``, where v is the square of the angle between the
    boxes' diagonals, in right angles. A point counts as an upright line.

    Examples
    --------
    >>> import cuvision
    >>> cuvision.complete_box_iou([[-2, -2, 2, 2]], [[-1, -1, 1, 1], [-2, -1, 2, 1]]).round(3)
    array([[0.25 , 0.497]], dtype=float32)
    """
    op = "complete_box_iou"
    return _compare(op, boxes1, boxes2, Comparison(XYXY, COMPLETE, check_eps(op, eps)))


def _compare(
    op: str,
    boxes1: Any,
    boxes2: Any,
    comparison: Comparison,
    fmt: str | None = None,
    paired: bool = False,
    out: Any = None,
) -> Array:
    first, second = take_arrays(op, boxes1=boxes1, boxes2=boxes2)
    first = check_boxes(op, "boxes1", first, fmt, "..., N")
    second = check_boxes(op, "boxes2", second, fmt, "..., N" if paired else "..., M")
    rank = 1 if paired else 2
    batch = _broadcast(op, first.shape, second.shape, rank)
    shape = batch if paired else (*batch, first.shape[-2], second.shape[-2])
    real = FLOAT64 if compute_dtype(second.dtype) is FLOAT64 else compute_dtype(first.dtype)
    if out is None:
        result = new_result(first, shape, real)
    else:
        result = take_output(op, out, shape, real, boxes1=first, boxes2=second)
    if math.prod(shape):
        first, second = as_floats(first), as_floats(second)
        if first.dtype != second.dtype:
            common = FLOAT64 if FLOAT64 in (first.dtype, second.dtype) else FLOAT32
            first, second = converted(first, common), converted(second, common)
        if paired:  # from here on the boxes' axis is no batch axis
            first, second = (
                broadcast_to(boxes, (*shape, boxes.shape[-1])) for boxes in (first, second)
            )
            batch = shape[:-1]
        for views in batch_views(batch, (first, 2), (second, 2), (result, rank)):
            backend_for(first, "box_iou")(*views, comparison)
    return result


def _broadcast(
    op: str, first: tuple[int, ...], second: tuple[int, ...], rank: int
) -> tuple[int, ...]:
    """The shape of all but the last `rank` axes."""
    if first[:-rank] == second[:-rank]:
        return first[:-rank]
    try:
        return np.broadcast_shapes(first[:-rank], second[:-rank])
    except ValueError:
        axes = "the boxes" if rank == 1 else "the batch axes"
        remedy = "; without paired=True, all pairs are compared" if rank == 1 else ""
        raise ValueError(
            f"{op}: {axes} of boxes1 and boxes2 must match or broadcast, "
            f"got {first} and {second}{remedy}"
        ) from None

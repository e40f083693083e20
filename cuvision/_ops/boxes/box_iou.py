"""Intersection over union, and its variants."""

from collections.abc import Iterator
from typing import Any, Literal, TypeAlias

import numpy as np

from cuvision._core.arrays import take_arrays
from cuvision._core.batch_views import batch_views
from cuvision._core.checks import check_choice, check_eps, check_flag
from cuvision._core.devices import backend_for, broadcast_to, new_result
from cuvision._core.dispatch.entries import samples_of, shape_function
from cuvision._core.dispatch.operation import operation
from cuvision._core.dispatch.samples import Arguments, SampleData, arguments
from cuvision._core.dispatch.specs import ArraySpec
from cuvision._core.outputs import take_output
from cuvision._ops.boxes.formats import (
    BOX_SETS,
    COMPLETE,
    DISTANCE,
    FORMATS,
    GENERALIZED,
    METRICS,
    XYXY,
    Comparison,
    as_common_floats,
    check_boxes,
    check_metric,
    pair_result_dtype,
)
from cuvision.typing import Array, ArrayLike, BoxFormat

_PENALISED_METRICS = {
    "generalized_box_iou": GENERALIZED,
    "distance_box_iou": DISTANCE,
    "complete_box_iou": COMPLETE,
}
# The result's spec, both sets of boxes, how to compare them, and the `paired` flag.
_Checked: TypeAlias = tuple[ArraySpec, Array, Array, Comparison, bool]


@operation("boxes1", "boxes2", "out", differentiable=BOX_SETS, batching="broadcast")
def box_iou(
    boxes1: ArrayLike,
    boxes2: ArrayLike,
    fmt: BoxFormat = "xyxy",
    *,
    metric: Literal["iou", "ios", "ioa", "probiou"] = "iou",
    paired: bool = False,
    out: ArrayLike | None = None,
) -> Array:
    """The overlap of each box in `boxes1` with each box in `boxes2`.

    Parameters
    ----------
    boxes1 : [..., N, K] array
    boxes2 : [..., M, K] array
        The leading axes broadcast.
    fmt : str
        Any format of `box_convert`. Four corners may be any convex shape, wound either way.
    metric : {"iou", "ios", "ioa", "probiou"}
        The first three divide the intersection by the union, by the smaller of the two areas, or
        by the area of the box from `boxes1`, as COCO does for crowds. "probiou" is one minus the
        Hellinger distance between the boxes' Gaussians, whose variances are w²/12 and h²/12. It
        is positive even for boxes that are apart, and does not take four corners.
    paired : bool
        Compare each box only with the box at the same index. N and M then broadcast too.
    out : array, optional
        The array to fill and return. It needs the result's shape and dtype, with any strides.

    Returns
    -------
    [..., N, M] array, or [..., N] if `paired`
        float32, or float64 if either set of boxes is.

    Notes
    -----
    An overlap that would divide by zero is 0. A rotated overlap and a ProbIoU are always within
    [0, 1], and are 0 if either box is empty, inverted or not finite.

    Examples
    --------
    >>> import cuvision
    >>> cuvision.box_iou([[0, 0, 4, 4]], [[0, 0, 4, 2], [8, 8, 9, 9]])
    array([[0.5, 0. ]], dtype=float32)
    >>> cuvision.box_iou([[0, 0, 200, 50, 117]], [[0, 0, 199, 50, 117]], "cxcywhr")
    array([[0.995]], dtype=float32)
    """
    op = "box_iou"
    return _compare(op, *check_iou(op, boxes1, boxes2, fmt, metric, paired), out)


@operation("boxes1", "boxes2", batching="broadcast")
def generalized_box_iou(boxes1: ArrayLike, boxes2: ArrayLike) -> Array:
    """The IoU, minus the fraction of the two boxes' enclosing box that neither covers.

    The boxes are xyxy. Their shapes and dtypes, and the result's, are as in `box_iou`. Finite boxes
    give a finite result, here and in the distance and complete IoU: a ratio that would divide by
    zero is 0. A box that is not finite gives NaN.

    Examples
    --------
    >>> import cuvision
    >>> cuvision.generalized_box_iou([[0, 0, 1, 1]], [[3, 0, 4, 1]])
    array([[-0.5]], dtype=float32)
    """
    op = "generalized_box_iou"
    return _compare(op, *_check_penalised(op, boxes1, boxes2))


@operation("boxes1", "boxes2", batching="broadcast")
def distance_box_iou(boxes1: ArrayLike, boxes2: ArrayLike, eps: float = 1e-7) -> Array:
    """The IoU, minus the squared ratio of the centres' distance to the enclosing box's diagonal.

    The boxes are xyxy. Their shapes and dtypes, and the result's, are as in `box_iou`. `eps` is
    added to the divisor.

    Examples
    --------
    >>> import cuvision
    >>> cuvision.distance_box_iou([[0, 0, 1, 3]], [[3, 0, 4, 3]])
    array([[-0.35999998]], dtype=float32)
    """
    op = "distance_box_iou"
    return _compare(op, *_check_penalised(op, boxes1, boxes2, eps))


@operation("boxes1", "boxes2", batching="broadcast")
def complete_box_iou(boxes1: ArrayLike, boxes2: ArrayLike, eps: float = 1e-7) -> Array:
    """`distance_box_iou`, minus a penalty for differing aspect ratios.

    The penalty is ``v**2 / (1 - iou + v + eps)``, where v is the square of the angle between the
    boxes' diagonals, in units of 90°. A box of zero width and height counts as a vertical line.

    Examples
    --------
    >>> import cuvision
    >>> cuvision.complete_box_iou([[-2, -2, 2, 2]], [[-1, -1, 1, 1], [-2, -1, 2, 1]]).round(3)
    array([[0.25 , 0.497]], dtype=float32)
    """
    op = "complete_box_iou"
    return _compare(op, *_check_penalised(op, boxes1, boxes2, eps))


@shape_function(box_iou)
def check_iou(op: str, boxes1: Any, boxes2: Any, fmt: str, metric: Any, paired: Any) -> _Checked:
    box_format = check_choice(op, "fmt", fmt, FORMATS)
    comparison = Comparison(box_format, check_metric(op, metric, METRICS, fmt), 0.0)
    return _check_boxes(op, boxes1, boxes2, comparison, fmt, check_flag(op, "paired", paired))


@shape_function(generalized_box_iou, distance_box_iou, complete_box_iou)
def _check_penalised(op: str, boxes1: Any, boxes2: Any, eps: Any = 0.0) -> _Checked:
    comparison = Comparison(XYXY, _PENALISED_METRICS[op], check_eps(op, eps))
    return _check_boxes(op, boxes1, boxes2, comparison, None, False)


def _check_boxes(
    op: str, boxes1: Any, boxes2: Any, comparison: Comparison, fmt: str | None, paired: bool
) -> _Checked:
    first, second = take_arrays(op, boxes1=boxes1, boxes2=boxes2)
    first = check_boxes(op, "boxes1", first, fmt, "..., N")
    second = check_boxes(op, "boxes2", second, fmt, "..., N" if paired else "..., M")
    batch = _broadcast(op, first.shape, second.shape, 1 if paired else 2)
    shape = batch if paired else (*batch, first.shape[-2], second.shape[-2])
    return ArraySpec(shape, pair_result_dtype(first, second)), first, second, comparison, paired


def _compare(
    op: str,
    spec: ArraySpec,
    first: Array,
    second: Array,
    comparison: Comparison,
    paired: bool,
    out: Any = None,
) -> Array:
    shape, rank = spec.shape, 1 if paired else 2
    if out is None:
        result = new_result(first, shape, spec.dtype)
    else:
        result = take_output(op, out, shape, spec.dtype, boxes1=first, boxes2=second)
    if result.size:
        first, second = as_common_floats(first, second)
        if paired:
            first, second = (
                broadcast_to(boxes, (*shape, boxes.shape[-1])) for boxes in (first, second)
            )
        for views in batch_views(shape[:-rank], (first, 2), (second, 2), (result, rank)):
            backend_for(first, "boxes.box_iou").box_iou(*views, comparison)
    return result


def _broadcast(
    op: str, first: tuple[int, ...], second: tuple[int, ...], rank: int
) -> tuple[int, ...]:
    """Broadcast two shapes, leaving out the last `rank` axes of each."""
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


@samples_of(generalized_box_iou, distance_box_iou, complete_box_iou)
def _axis_aligned_samples(data: SampleData) -> Iterator[Arguments]:
    yield arguments(data.boxes(20), data.boxes(20))


@samples_of(box_iou)
def _samples(data: SampleData) -> Iterator[Arguments]:
    yield from _axis_aligned_samples(data)
    rotated = data.boxes(20, is_rotated=True)
    yield arguments(rotated, rotated, "cxcywhr")
    yield arguments(data.boxes(20), data.boxes(20), paired=True)
    yield arguments(rotated, rotated + data.dtype.type(1), "cxcywhr", paired=True)

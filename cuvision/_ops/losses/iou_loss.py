"""The generalised, distance and complete IoU losses."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from cuvision._core.arrays import take_arrays
from cuvision._core.backward import as_gradient_of, backward_of, check_wrt
from cuvision._core.checks import check_eps
from cuvision._core.devices import (
    as_readable,
    backend_for,
    broadcast_to,
    converted,
    new_result,
    zeroed_result,
)
from cuvision._core.dispatch.entries import samples_of, shape_function
from cuvision._core.dispatch.operation import operation
from cuvision._core.dispatch.samples import Arguments, SampleData, arguments
from cuvision._core.dispatch.specs import ArraySpec
from cuvision._core.dtypes import FLOAT16
from cuvision._core.gradients import BoxGradients
from cuvision._ops.boxes.formats import (
    BOX_SETS,
    COMPLETE,
    DISTANCE,
    GENERALIZED,
    BoxSet,
    broadcast_boxes,
    check_boxes,
    pair_result_dtype,
    working_dtype,
)
from cuvision._ops.losses.params import BoxLoss
from cuvision._ops.losses.shared import check_reduction, loss_batching, take_grad_output
from cuvision.typing import Array, ArrayLike, Reduction

_METRICS = {"generalized": GENERALIZED, "distance": DISTANCE, "complete": COMPLETE}
_DEFAULT_EPS = 1e-7
_MAX_SLOPE, _MAX_FLOAT16_SLOPE = 1e38, float(np.finfo(FLOAT16).max)

_box_loss = operation(*BOX_SETS, differentiable=BOX_SETS, batching=loss_batching)


@_box_loss
def generalized_box_iou_loss(
    boxes1: ArrayLike, boxes2: ArrayLike, reduction: Reduction = "none", eps: float = 1e-7
) -> Array:
    """One minus the generalised IoU of each pair of boxes: the box loss of DETR and FCOS.

    Parameters
    ----------
    boxes1, boxes2 : [..., 4] arrays
        In xyxy. Each box goes with the one at the same index, and the leading axes broadcast.
    reduction : {"none", "mean", "sum"}
        The mean of no boxes is 0.
    eps : float
        Added to the union and to the enclosing box's area, which are divisors.

    Returns
    -------
    [...] array
        With no axes if reduced. float32, or float64 if either set of boxes is.

    Notes
    -----
    Finite boxes give a finite loss and a finite gradient, here and in the other two IoU losses: a
    ratio that would divide by zero is 0. A box that is not finite gives NaN. A sum has the same
    bits on every run.

    Examples
    --------
    >>> import cuvision
    >>> cuvision.generalized_box_iou_loss([[0, 0, 1, 1], [3, 0, 4, 1]], [3, 0, 4, 1]).round(3)
    array([1.5, 0. ], dtype=float32)
    """
    return _forward("generalized_box_iou_loss", boxes1, boxes2, reduction, eps)


@_box_loss
def distance_box_iou_loss(
    boxes1: ArrayLike, boxes2: ArrayLike, reduction: Reduction = "none", eps: float = 1e-7
) -> Array:
    """One minus the distance IoU of each pair of boxes. Otherwise as `generalized_box_iou_loss`.

    `eps` is added to the union and to the enclosing box's squared diagonal.

    Examples
    --------
    >>> import cuvision
    >>> cuvision.distance_box_iou_loss([[0, 0, 1, 3]], [[3, 0, 4, 3]], "sum").round(3)
    np.float32(1.36)
    """
    return _forward("distance_box_iou_loss", boxes1, boxes2, reduction, eps)


@_box_loss
def complete_box_iou_loss(
    boxes1: ArrayLike, boxes2: ArrayLike, reduction: Reduction = "none", eps: float = 1e-7
) -> Array:
    """`distance_box_iou_loss`, plus a penalty for differing aspect ratios: YOLO's box loss.

    The penalty is ``alpha * v``, with v as in `complete_box_iou` and
    ``alpha = v / (1 - iou + v + eps)``. As in torchvision, the gradient takes alpha as a constant,
    and `eps` is used only there: the distance IoU's divisors always get 1e-7.

    Examples
    --------
    >>> import cuvision
    >>> cuvision.complete_box_iou_loss([[-2, -2, 2, 2]], [[-2, -1, 2, 1]]).round(3)
    array([0.503], dtype=float32)
    """
    return _forward("complete_box_iou_loss", boxes1, boxes2, reduction, eps)


@backward_of(generalized_box_iou_loss, BoxGradients, values=("grad_output",))
def generalized_box_iou_loss_backward(
    grad_output: ArrayLike | float,
    boxes1: ArrayLike,
    boxes2: ArrayLike,
    reduction: Reduction = "none",
    eps: float = 1e-7,
    *,
    wrt: BoxSet | Sequence[BoxSet] = BOX_SETS,
) -> BoxGradients:
    """The gradients of `generalized_box_iou_loss`'s two sets of boxes.

    Parameters
    ----------
    grad_output : array or number
        The gradient of the result, in any real dtype. For a sum or a mean it may be a number.
    boxes1, boxes2, reduction, eps
        As they were given to the loss.
    wrt : str or sequence of str
        The arguments whose gradients to compute.

    Returns
    -------
    BoxGradients
        Each with its argument's shape and dtype; integers get floats.

    Notes
    -----
    Where two edges coincide, each box gets half, as in torch. Empty boxes can have derivatives
    near ``1 / eps``. For float16 boxes those are cut to 65,504, before `grad_output` is applied.

    Examples
    --------
    >>> import cuvision
    >>> pair = [[0, 0, 1, 1]], [[3, 0, 4, 1]]
    >>> cuvision.generalized_box_iou_loss_backward(1, *pair, "sum", eps=0).boxes1
    array([[ 0.125,  0.   , -0.25 ,  0.   ]], dtype=float32)
    """
    op = "generalized_box_iou_loss_backward"
    return _backward(op, grad_output, boxes1, boxes2, reduction, eps, wrt)


@backward_of(distance_box_iou_loss, BoxGradients, values=("grad_output",))
def distance_box_iou_loss_backward(
    grad_output: ArrayLike | float,
    boxes1: ArrayLike,
    boxes2: ArrayLike,
    reduction: Reduction = "none",
    eps: float = 1e-7,
    *,
    wrt: BoxSet | Sequence[BoxSet] = BOX_SETS,
) -> BoxGradients:
    """As `generalized_box_iou_loss_backward`, for `distance_box_iou_loss`.

    Examples
    --------
    >>> import cuvision
    >>> pair = [[0, 0, 1, 3]], [[3, 0, 4, 3]]
    >>> cuvision.distance_box_iou_loss_backward([1], *pair, wrt="boxes2").boxes2.round(3)
    array([[ 0.12 ,  0.043,  0.005, -0.043]], dtype=float32)
    """
    op = "distance_box_iou_loss_backward"
    return _backward(op, grad_output, boxes1, boxes2, reduction, eps, wrt)


@backward_of(complete_box_iou_loss, BoxGradients, values=("grad_output",))
def complete_box_iou_loss_backward(
    grad_output: ArrayLike | float,
    boxes1: ArrayLike,
    boxes2: ArrayLike,
    reduction: Reduction = "none",
    eps: float = 1e-7,
    *,
    wrt: BoxSet | Sequence[BoxSet] = BOX_SETS,
) -> BoxGradients:
    """As `generalized_box_iou_loss_backward`, for `complete_box_iou_loss`.

    Examples
    --------
    >>> import cuvision
    >>> point = [[2, 2, 2, 2]]  # torchvision's gradient is NaN
    >>> cuvision.complete_box_iou_loss_backward([1], point, [[0, 0, 4, 4]]).boxes1
    array([[0., 0., 0., 0.]], dtype=float32)
    """
    op = "complete_box_iou_loss_backward"
    return _backward(op, grad_output, boxes1, boxes2, reduction, eps, wrt)


class _Call(NamedTuple):
    result: ArraySpec
    given: list[Array]  # the two sets of boxes, in the caller's shapes
    shape: tuple[int, ...]  # that they broadcast to
    loss: BoxLoss


@shape_function(generalized_box_iou_loss, distance_box_iou_loss, complete_box_iou_loss)
def _check(op: str, boxes1: Any, boxes2: Any, reduction: Any, eps: Any) -> _Call:
    given = take_arrays(op, boxes1=boxes1, boxes2=boxes2)
    first, second = (
        check_boxes(op, *named, None, "...") for named in zip(BOX_SETS, given, strict=True)
    )
    shape = broadcast_boxes(op, boxes1=first, boxes2=second)
    losses = ArraySpec(shape[:-1], pair_result_dtype(first, second))
    result, scale = check_reduction(op, reduction, losses)
    metric, eps = _METRICS[op.partition("_")[0]], check_eps(op, eps)
    max_slope = _MAX_FLOAT16_SLOPE if FLOAT16 in (first.dtype, second.dtype) else _MAX_SLOPE
    loss = BoxLoss(metric, _DEFAULT_EPS if metric == COMPLETE else eps, eps, max_slope, scale)
    return _Call(result, given, shape, loss)


def _forward(op: str, boxes1: Any, boxes2: Any, reduction: Any, eps: Any) -> Array:
    spec, given, shape, loss = _check(op, boxes1, boxes2, reduction, eps)
    if 0 in shape:
        return zeroed_result(given[0], spec.shape, spec.dtype)
    result = new_result(given[0], spec.shape, working_dtype(*given))
    launch = backend_for(result, "losses.iou_loss").iou_loss
    launch(*_as_rows(given, shape, result), loss, result.reshape(-1))
    return converted(result, spec.dtype)


def _backward(
    op: str, grad_output: Any, boxes1: Any, boxes2: Any, reduction: Any, eps: Any, wrt: Any
) -> BoxGradients:
    spec, given, shape, loss = _check(op, boxes1, boxes2, reduction, eps)
    wanted, dtype = check_wrt(op, wrt, BOX_SETS), working_dtype(*given)
    grads = take_grad_output(op, grad_output, spec, "boxes1", given[0], dtype)
    terms = [new_result(grads, shape, dtype) if is_wanted else None for is_wanted in wanted]
    if 0 not in shape:
        outs = [None if each is None else each.reshape(-1, 4) for each in terms]
        launch = backend_for(grads, "losses.iou_loss").iou_loss_backward
        weights = broadcast_to(grads, shape[:-1]).reshape(-1)
        launch(weights, *_as_rows(given, shape, grads), loss, *outs)
    pairs = zip(given, terms, strict=True)
    return BoxGradients(
        *[
            None if each is None else as_gradient_of(boxes, each, spec.dtype)
            for boxes, each in pairs
        ]
    )


def _as_rows(sets: list[Array], shape: tuple[int, ...], like: Array) -> list[Array]:
    """Each set as [N, 4], in a dtype that kernels load as `like`'s."""
    return [broadcast_to(as_readable(boxes, like), shape).reshape(-1, 4) for boxes in sets]


@samples_of(generalized_box_iou_loss, distance_box_iou_loss, complete_box_iou_loss)
def _samples(data: SampleData) -> Iterator[Arguments]:
    predicted, targets = data.boxes(2, 300, span=24)
    yield arguments(predicted, targets.astype(data.compute_dtype))
    yield arguments(predicted, targets.astype(data.compute_dtype), "sum")

"""Soft non-maximum suppression."""

from typing import Any

from cuvision._core.boxes import FORMATS
from cuvision._core.casting import geometry_dtype
from cuvision._core.checks import check_choice, check_fraction, check_number, check_threshold
from cuvision._core.devices import backend_for, converted, full_beside
from cuvision._core.dtypes import INDEX, Array, DType, compute_dtype, is_float
from cuvision._core.operation import operation
from cuvision._core.placeholders import derived
from cuvision._core.suppression import Decay, take_scored_boxes

_IS_LINEAR = {"gaussian": False, "linear": True}


@operation("boxes", "scores", "idxs", values=("sigma", "iou_threshold", "score_threshold"))
def soft_nms(
    boxes: Array,
    scores: Array,
    *,
    idxs: Array | None = None,
    method: str = "gaussian",
    sigma: float = 0.5,
    iou_threshold: float = 0.3,
    score_threshold: float = 1e-3,
    fmt: str = "xyxy",
) -> tuple[Array, Array]:
    """Pick the best box, lower the scores of those it overlaps, and repeat.

    Parameters
    ----------
    boxes : [N, K] array
    scores : [N] array
        They decay in float32, or in float64 if they are float64. Of equal scores, the lower index
        is picked first. A negative one above `score_threshold` raises, since it would grow.
    idxs : [N] array, optional
        Labels, as in `batched_nms`. A box then lowers only those with its own label.
    method : {"gaussian", "linear"}
        Multiply a score by ``exp(-iou**2 / sigma)`` at any IoU, or by ``1 - iou`` where the IoU is
        above `iou_threshold`.
    sigma : float
        Above 0. For "gaussian" alone.
    iou_threshold : float
        From 0 to 1. For "linear" alone.
    score_threshold : float
        A box is dropped once its score is not above this, so a NaN score is never picked.
    fmt : str
        Any format of `box_convert`.

    Returns
    -------
    indices : int64 array
        In the order picked.
    scores : array
        Each box's score when it was picked, in the dtype of `scores`, or float32 for integers.

    Notes
    -----
    On a GPU the call syncs with the host once. Each pick depends on the last, so one block does
    the work, in time that grows as N times the number picked.

    Examples
    --------
    >>> import cuvision
    >>> boxes = [[0, 0, 10, 10], [0, 0, 10, 5], [20, 20, 30, 30]]
    >>> cuvision.soft_nms(boxes, [0.9, 0.8, 0.5], method="linear")
    (array([0, 2, 1]), array([0.9, 0.5, 0.4]))
    """
    op = "soft_nms"
    labelled = {} if idxs is None else {"idxs": idxs}
    boxes, scores, *labels = take_scored_boxes(op, fmt, boxes=boxes, scores=scores, **labelled)
    is_linear = check_choice(op, "method", method, _IS_LINEAR)
    real = compute_dtype(scores.dtype)
    decay = derived(_check_decay, op, is_linear, sigma, iou_threshold, score_threshold, real)
    dtype = geometry_dtype(scores.dtype) if is_float(scores.dtype) else real
    if not len(boxes):
        return full_beside(boxes, (0,), INDEX), full_beside(boxes, (0,), dtype)
    run = backend_for(boxes, op)
    arrays = boxes, converted(scores, real), labels[0] if labels else None
    indices, decayed = run(*arrays, FORMATS[fmt], decay)
    return indices, decayed if dtype == real else derived(converted, decayed, dtype)


def _check_decay(
    op: str,
    is_linear: bool,
    sigma: Any,
    iou_threshold: Any,
    score_threshold: Any,
    real: DType,
) -> Decay:
    sigma = check_number(op, "sigma", sigma)
    if not sigma > 0:
        raise ValueError(f"{op}: sigma must be above 0, got {sigma}")
    iou_threshold = check_fraction(op, "iou_threshold", iou_threshold)
    return Decay(
        is_linear,
        check_threshold(op, "sigma", sigma, real),
        check_threshold(op, "score_threshold", score_threshold, real),
        iou_threshold if is_linear else 0.0,
    )

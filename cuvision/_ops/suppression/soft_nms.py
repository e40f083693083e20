"""Soft non-maximum suppression."""

from collections.abc import Iterator
from typing import Any, Literal

from cuvision._core.autocast import geometry_dtype
from cuvision._core.checks import check_choice, check_fraction, check_number, check_threshold
from cuvision._core.devices import backend_for, converted, new_full
from cuvision._core.dispatch.entries import samples_of, shape_function
from cuvision._core.dispatch.operation import operation
from cuvision._core.dispatch.placeholders import derived
from cuvision._core.dispatch.samples import Arguments, SampleData, arguments
from cuvision._core.dispatch.specs import ArraySpec
from cuvision._core.dtypes import INDEX, DType, compute_dtype_for, is_float
from cuvision._ops.boxes.formats import FORMATS, as_floats
from cuvision._ops.suppression.params import Decay, take_scored_boxes
from cuvision.typing import Array, ArrayLike, BoxFormat

_IS_LINEAR = {"gaussian": False, "linear": True}


@operation(
    "boxes",
    "scores",
    "idxs",
    values=("sigma", "iou_threshold", "score_threshold"),
    has_fixed_shape=False,
)
def soft_nms(
    boxes: ArrayLike,
    scores: ArrayLike,
    *,
    idxs: ArrayLike | None = None,
    method: Literal["gaussian", "linear"] = "gaussian",
    sigma: float = 0.5,
    iou_threshold: float = 0.3,
    score_threshold: float = 1e-3,
    fmt: BoxFormat = "xyxy",
) -> tuple[Array, Array]:
    """Pick the best box, lower the scores of those it overlaps, and repeat.

    Parameters
    ----------
    boxes : [N, K] array
    scores : [N] array
        They decay in float32, or in float64 if they are float64. Of equal scores, the lower index
        is picked first. A negative score above `score_threshold` is an error, since decay would
        increase it.
    idxs : [N] array, optional
        Labels, as in `batched_nms`. A box then lowers only those with its own label.
    method : {"gaussian", "linear"}
        Multiply a score by ``exp(-iou**2 / sigma)`` at any IoU, or by ``1 - iou`` where the IoU is
        above `iou_threshold`.
    sigma : float
        Above 0. Used only by "gaussian".
    iou_threshold : float
        From 0 to 1. Used only by "linear".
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
    (_, final_scores), arrays, decay = _check(
        "soft_nms", boxes, scores, idxs, method, sigma, iou_threshold, score_threshold, fmt
    )
    (taken, initial, *labels), dtype = arrays, final_scores.dtype
    floats = as_floats(taken)
    if not len(floats):
        return new_full(floats, (0,), INDEX), new_full(floats, (0,), dtype)
    initial = converted(initial, compute_dtype_for(dtype))
    launch = backend_for(floats, "suppression.soft_nms").soft_nms
    indices, decayed = launch(floats, initial, labels[0] if labels else None, FORMATS[fmt], decay)
    return indices, decayed if dtype == initial.dtype else derived(converted, decayed, dtype)


@shape_function(soft_nms)
def _check(
    op: str, boxes: Any, scores: Any, idxs: Any, method: Any, sigma: Any, iou_threshold: Any,
    score_threshold: Any, fmt: str,
) -> tuple[tuple[ArraySpec, ArraySpec], list[Array], Decay]:  # fmt: skip
    check_choice(op, "fmt", fmt, FORMATS)
    labelled = {} if idxs is None else {"idxs": idxs}
    arrays = take_scored_boxes(op, fmt, boxes=boxes, scores=scores, **labelled)
    is_linear = check_choice(op, "method", method, _IS_LINEAR)
    score_dtype = arrays[1].dtype
    compute_dtype = compute_dtype_for(score_dtype)
    decay = derived(
        _check_decay, op, is_linear, sigma, iou_threshold, score_threshold, compute_dtype
    )
    dtype = geometry_dtype(score_dtype) if is_float(score_dtype) else compute_dtype
    return (ArraySpec((None,), INDEX), ArraySpec((None,), dtype)), arrays, decay


def _check_decay(
    op: str,
    is_linear: bool,
    sigma: Any,
    iou_threshold: Any,
    score_threshold: Any,
    compute_dtype: DType,
) -> Decay:
    sigma = check_number(op, "sigma", sigma)
    if not sigma > 0:
        raise ValueError(f"{op}: sigma must be above 0, got {sigma}")
    iou_threshold = check_fraction(op, "iou_threshold", iou_threshold)
    return Decay(
        is_linear,
        check_threshold(op, "sigma", sigma, compute_dtype),
        check_threshold(op, "score_threshold", score_threshold, compute_dtype),
        iou_threshold if is_linear else 0.0,
    )


@samples_of(soft_nms)
def _samples(data: SampleData) -> Iterator[Arguments]:
    yield arguments(data.boxes(20, span=60), data.values(20))

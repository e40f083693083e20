"""From a detector's raw head to its detections, for a whole batch."""

import functools
import math
from typing import Any

import numpy as np

from cuvision._core.arrays import AXIS_LIMIT, take_arrays
from cuvision._core.boxes import FORMATS, WIDTHS, as_floats, check_boxes
from cuvision._core.casting import geometry_dtype
from cuvision._core.checks import check_choice, check_flag, check_integer, check_threshold
from cuvision._core.detections import Detections, field_shapes
from cuvision._core.devices import (
    backend_for,
    converted,
    full_beside,
    module_of,
    new_result,
)
from cuvision._core.dtypes import INDEX, Array, DType, compute_dtype, exact_float_dtype
from cuvision._core.operation import operation
from cuvision._core.placeholders import array_code, derived
from cuvision._core.suppression import Selection, check_suppression

_OP = "multiclass_nms"
_IMAGE_LIMIT = 2**24  # each takes a block, and ROCm launches no more


@operation("boxes", "scores", values=("iou_threshold", "score_threshold"))
def multiclass_nms(
    boxes: Array,
    scores: Array,
    iou_threshold: float,
    *,
    score_threshold: float | None,
    max_detections: int = 100,
    max_per_class: int | None = None,
    pre_nms_top_k: int | None = None,
    multi_label: bool = True,
    class_agnostic: bool = False,
    fmt: str = "xyxy",
    metric: str = "iou",
) -> Detections:
    """Threshold, rank and suppress every class of every image, into a result of fixed shape.

    A candidate is a (box, class) pair whose score is above `score_threshold`. An image's
    candidates are visited by falling score, then by box, then by class, and one is kept unless a
    kept one of its class overlaps it by more than `iou_threshold`.

    Parameters
    ----------
    boxes : [B, N, K] array, or [B, N, C, K] with a box for each class
    scores : [B, N, C] array
        Both are read in place, whatever their strides. A NaN score is never a candidate.
    iou_threshold, fmt, metric
        As in `nms`.
    score_threshold : float or None
        None lets every score through.
    max_detections : int
        The most that an image keeps, and the length that the result is padded to.
    max_per_class : int, optional
        A candidate whose class has kept this many is dropped, and suppresses nothing.
    pre_nms_top_k : int, optional
        Visit only this many of each image's candidates. Without it the result is exact.
    multi_label : bool
        False makes a candidate of only each box's best class, the lowest if several tie.
    class_agnostic : bool
        True lets a box suppress those of other classes too.

    Returns
    -------
    Detections

    Notes
    -----
    On a GPU the call never syncs with the host, and takes two launches for up to 65,535
    images. Time grows as the candidates visited times the detections kept: for many thousands
    of detections in one image, `batched_nms` is faster.

    Examples
    --------
    A YOLO head is [B, 4 + C, N], with centres and sizes in its first four rows:

    >>> import numpy as np, cuvision
    >>> head = np.zeros((1, 4 + 80, 8400), np.float32)
    >>> head[0, :4, 17], head[0, 4 + 56, 17] = (320, 240, 100, 60), 0.9
    >>> rows = head.transpose(0, 2, 1)
    >>> found = cuvision.multiclass_nms(
    ...     rows[..., :4], rows[..., 4:], 0.7, score_threshold=0.25, max_detections=3, fmt="cxcywh"
    ... )
    >>> found.counts, found.labels, found.indices
    (array([1]), array([[56, -1, -1]]), array([[17, -1, -1]]))
    """
    boxes, scores = take_arrays(_OP, boxes=boxes, scores=scores)
    width = WIDTHS[check_choice(_OP, "fmt", fmt, FORMATS)]
    boxes = _check_shapes(boxes, scores, fmt)
    limit = check_integer(_OP, "max_detections", max_detections, 0, AXIS_LIMIT - 1)
    rule = check_suppression(_OP, iou_threshold, fmt, metric, limit)
    score_type = exact_float_dtype(scores.dtype)
    per_class = _check_cap("max_per_class", max_per_class)
    selection = Selection(
        derived(_least_score, score_threshold, compute_dtype(score_type)),
        _check_cap("pre_nms_top_k", pre_nms_top_k),
        per_class,
        min(limit, per_class * scores.shape[2]),
        check_flag(_OP, "multi_label", multi_label),
        check_flag(_OP, "class_agnostic", class_agnostic),
    )
    dtypes = geometry_dtype(boxes.dtype), geometry_dtype(scores.dtype)
    shapes = field_shapes(len(scores), limit, width)

    if scores.size and selection.enough and selection.top_k:
        readable = as_floats(boxes), converted(scores, score_type)
        written = readable[0].dtype, score_type, INDEX, INDEX, INDEX
        fields = [new_result(boxes, *field) for field in zip(shapes, written, strict=True)]
        backend_for(boxes, _OP)(*readable, rule, selection, tuple(fields))
        for place, given in enumerate((boxes, scores)):
            if given is readable[place]:
                fields[place] = converted(fields[place], dtypes[place])
            else:  # the floats may have been rounded; `autocast` leaves such types alone
                fields[place] = _gather(given, fields[2], fields[3])
    else:
        empty = zip(shapes, (*dtypes, INDEX, INDEX, INDEX), (0, 0, -1, -1, 0), strict=True)
        fields = [full_beside(boxes, *field) for field in empty]
    return Detections(*fields)


@array_code
def _gather(given: Array, labels: Array, indices: Array) -> Array:
    """The detections' entries of [B, N, C or 1, ...] boxes or scores, padded with 0."""
    xp = module_of(given)
    images = xp.arange(len(given))[:, None]
    picked = given[images, indices, labels if given.shape[2] > 1 else 0]
    is_kept = (indices >= 0).reshape(indices.shape + (1,) * (given.ndim - 3))
    return xp.ascontiguousarray(xp.where(is_kept, picked, given.dtype.type(0)))


def _check_shapes(boxes: Array, scores: Array, fmt: str) -> Array:
    """`boxes` as [B, N, C or 1, K]."""
    if scores.ndim != 3:
        remedies = {
            1: "; for one class of one image pass scores[None, :, None]",
            2: "; pass scores[None] for one image's [N, C], or scores[..., None] for one class's "
            "[B, N]",
        }
        raise ValueError(
            f"{_OP}: scores must be [B, N, C], got {scores.shape}{remedies.get(scores.ndim, '')}"
        )
    if boxes.ndim not in (3, 4):
        remedy = "; for one image pass boxes[None]" if boxes.ndim == 2 else ""
        raise ValueError(
            f"{_OP}: boxes must be [B, N, K] or [B, N, C, K], got {boxes.shape}{remedy}"
        )
    check_boxes(_OP, "boxes", boxes, fmt, "B, N" if boxes.ndim == 3 else "B, N, C")
    batch, count, classes = scores.shape
    if boxes.shape[:2] != (batch, count) or boxes.shape[2:-1] not in ((), (1,), (classes,)):
        is_transposed = boxes.shape[:2] == (batch, classes)
        remedy = "; if scores is [B, C, N], pass scores.swapaxes(1, 2)" if is_transposed else ""
        axes = ", ".join(map(str, (*boxes.shape[:-1], "C")[:3]))
        raise ValueError(
            f"{_OP}: scores must be [{axes}] for boxes of shape {boxes.shape}, "
            f"got {scores.shape}{remedy}"
        )
    if count * classes >= AXIS_LIMIT:
        raise ValueError(f"{_OP}: an image must have fewer than 2**31 scores, got {scores.shape}")
    if batch >= _IMAGE_LIMIT:
        raise ValueError(f"{_OP}: a batch must have fewer than 2**24 images, got {batch}")
    return boxes if boxes.ndim == 4 else boxes[:, :, None]


def _least_score(threshold: Any, real: DType) -> float:
    if threshold is None:
        return -math.inf
    rounded = check_threshold(_OP, "score_threshold", threshold, real)
    if 1e-37 < abs(rounded) < 1e38:  # the usual case, which no floating-point mode changes
        return _next_above(rounded, real)
    with np.errstate(all="ignore"):
        least = float(np.nextafter(real.type(rounded), math.inf))
    if least > rounded:
        return least
    # Nothing is above infinity, and no denormal is above 0 in a process that flushes them.
    return math.nan if rounded == math.inf else max(float(np.finfo(real).tiny), least)


@functools.lru_cache(maxsize=64)
def _next_above(number: float, real: DType) -> float:
    return float(np.nextafter(real.type(number), math.inf))


def _check_cap(name: str, value: Any) -> int:
    most = AXIS_LIMIT - 1
    return most if value is None else min(check_integer(_OP, name, value, 0), most)

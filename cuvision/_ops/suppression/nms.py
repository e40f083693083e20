"""Non-maximum suppression, of all boxes together or class by class."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from cuvision._core.checks import check_choice, check_integer
from cuvision._core.devices import backend_for, new_full
from cuvision._core.dispatch.entries import samples_of, shape_function
from cuvision._core.dispatch.operation import operation
from cuvision._core.dispatch.samples import Arguments, SampleData, arguments
from cuvision._core.dispatch.specs import ArraySpec
from cuvision._core.dtypes import INDEX
from cuvision._ops.boxes.formats import FORMATS, as_floats
from cuvision._ops.suppression.params import (
    SAMPLE_THRESHOLD,
    Suppression,
    check_suppression,
    take_scored_boxes,
)
from cuvision.typing import Array, ArrayLike, BoxFormat, Metric, NmsMethod

_KEPT = ArraySpec((None,), INDEX)
_SAMPLE_COUNTS = 100, 1300  # the CPU builds a tree for the second, but not for the first


@operation("boxes", "scores", values=("iou_threshold",), gives_indices=True, has_fixed_shape=False)
def nms(
    boxes: ArrayLike,
    scores: ArrayLike,
    iou_threshold: float,
    *,
    fmt: BoxFormat = "xyxy",
    metric: Metric = "iou",
    method: NmsMethod = "greedy",
    max_detections: int | None = None,
) -> Array:
    """Keep each box that no better-scoring kept box overlaps by more than a threshold.

    Parameters
    ----------
    boxes : [N, K] array
        Of any real dtype. Overlaps are computed in float32, or in float64 for float64 boxes and
        for integers of 32 bits or more.
    scores : [N] array
        Of any real dtype. Of equal scores, the lower index ranks higher. NaN ranks first.
    iou_threshold : float
        From 0 to 1. A box whose overlap is exactly this is kept.
    fmt : {"xyxy", "xywh", "cxcywh", "cxcywhr", "xywhr", "xyxyxyxy"}
        As in `box_convert`. The last three are rotated.
    metric : {"iou", "ios", "probiou"}
        As in `box_iou`.
    method : {"greedy", "fast"}
        "fast" drops a box if any better one overlaps it, whether or not that one was kept. With
        "probiou", that is Ultralytics' rule for oriented boxes.
    max_detections : int, optional
        Stop once this many are kept. The result is never padded.

    Returns
    -------
    int64 array
        The indices of the kept boxes, best first.

    Notes
    -----
    Empty, inverted and NaN boxes are kept and suppress nothing. Memory is linear in N. On a GPU
    the call syncs with the host once, to learn the result's length.

    Examples
    --------
    >>> import cuvision
    >>> boxes = [[0, 0, 10, 10], [1, 1, 11, 11], [20, 20, 30, 30]]
    >>> cuvision.nms(boxes, [0.8, 0.9, 0.3], 0.5)
    array([1, 2])
    """
    op = "nms"
    return _suppress(*_check(op, boxes, scores, iou_threshold, fmt, metric, method, max_detections))


@operation(
    "boxes", "scores", "idxs", values=("iou_threshold",), gives_indices=True, has_fixed_shape=False
)
def batched_nms(
    boxes: ArrayLike,
    scores: ArrayLike,
    idxs: ArrayLike,
    iou_threshold: float,
    *,
    fmt: BoxFormat = "xyxy",
    metric: Metric = "iou",
    method: NmsMethod = "greedy",
    max_detections: int | None = None,
) -> Array:
    """`nms` in which a box suppresses only those with its own label.

    Parameters
    ----------
    boxes, scores, iou_threshold, fmt, metric, method
        As in `nms`.
    idxs : [N] array
        The labels: integers or floats of any value, which are only compared. All NaN labels are
        one class.
    max_detections : int, optional
        Stop once this many are kept, of all classes together. The result is never padded.

    Returns
    -------
    int64 array
        The indices of the kept boxes of all classes, best first.

    Examples
    --------
    >>> import cuvision
    >>> boxes = [[0, 0, 10, 10], [0, 0, 10, 10], [1, 1, 11, 11]]
    >>> cuvision.batched_nms(boxes, [0.8, 0.9, 0.7], [3, 5, 3], 0.5)
    array([1, 0])
    """
    options = iou_threshold, fmt, metric, method, max_detections
    return _suppress(*_check("batched_nms", boxes, scores, *options, idxs))


@shape_function(nms, batched_nms)
def _check(
    op: str, boxes: Any, scores: Any, iou_threshold: Any, fmt: str, metric: Any, method: Any,
    max_detections: Any, idxs: Any = None,
) -> tuple[ArraySpec, list[Array], Suppression]:  # fmt: skip
    check_choice(op, "fmt", fmt, FORMATS)
    if op == "nms":
        arrays = take_scored_boxes(op, fmt, boxes=boxes, scores=scores)
    else:
        arrays = take_scored_boxes(op, fmt, boxes=boxes, scores=scores, idxs=idxs)
    limit = len(arrays[0])
    if max_detections is not None:
        limit = min(limit, check_integer(op, "max_detections", max_detections, 0))
    return _KEPT, arrays, check_suppression(op, iou_threshold, fmt, metric, limit, method)


def _suppress(result: ArraySpec, arrays: list[Array], rule: Suppression) -> Array:
    boxes, scores, *labels = arrays
    if rule.limit == 0:
        return new_full(boxes, (0,), result.dtype)
    launch = backend_for(boxes, "suppression.nms").nms
    return launch(as_floats(boxes), scores, labels[0] if labels else None, rule)


@samples_of(nms)
def _samples(data: SampleData) -> Iterator[Arguments]:
    for count in _SAMPLE_COUNTS:
        scores = data.values(count)
        yield arguments(data.boxes(count), scores, SAMPLE_THRESHOLD)
        yield arguments(data.boxes(count, is_rotated=True), scores, SAMPLE_THRESHOLD, fmt="cxcywhr")


@samples_of(batched_nms)
def _labelled_samples(data: SampleData) -> Iterator[Arguments]:
    for count in _SAMPLE_COUNTS:
        labels = np.arange(count) % 5 // 4
        yield arguments(data.boxes(count), data.values(count), labels, SAMPLE_THRESHOLD)

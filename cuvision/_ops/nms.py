"""Non-maximum suppression, of all boxes together or class by class."""

from typing import Any

from cuvision._core.checks import check_integer
from cuvision._core.devices import backend_for, full_beside
from cuvision._core.dtypes import INDEX, Array
from cuvision._core.operation import operation
from cuvision._core.suppression import check_suppression, take_scored_boxes


@operation("boxes", "scores", values=("iou_threshold",))
def nms(
    boxes: Array,
    scores: Array,
    iou_threshold: float,
    *,
    fmt: str = "xyxy",
    metric: str = "iou",
    max_detections: int | None = None,
) -> Array:
    """Keep each box that no better-scoring kept box overlaps by more than a threshold.

    Parameters
    ----------
    boxes : [N, K] array
        Of any real dtype. Overlaps are computed in float32, or in float64 for float64 boxes and
        for integers of 32 bits or more.
    scores : [N] array
        Of any real dtype. Equal scores go to the lower index, and NaN ranks first.
    iou_threshold : float
        From 0 to 1. A box whose overlap is exactly this is kept.
    fmt : {"xyxy", "xywh", "cxcywh", "cxcywhr", "xywhr", "xyxyxyxy"}
        As in `box_convert`. The last three are rotated.
    metric : {"iou", "ios"}
        Divide the intersection by the union, or by the smaller of the two areas.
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
    boxes, scores = take_scored_boxes("nms", fmt, boxes=boxes, scores=scores)
    return _suppress("nms", boxes, scores, None, iou_threshold, fmt, metric, max_detections)


@operation("boxes", "scores", "idxs", values=("iou_threshold",))
def batched_nms(
    boxes: Array,
    scores: Array,
    idxs: Array,
    iou_threshold: float,
    *,
    fmt: str = "xyxy",
    metric: str = "iou",
    max_detections: int | None = None,
) -> Array:
    """`nms` in which a box suppresses only those with its own label.

    Parameters
    ----------
    boxes, scores, iou_threshold, fmt, metric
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
    op = "batched_nms"
    boxes, scores, labels = take_scored_boxes(op, fmt, boxes=boxes, scores=scores, idxs=idxs)
    return _suppress(op, boxes, scores, labels, iou_threshold, fmt, metric, max_detections)


def _suppress(
    op: str,
    boxes: Array,
    scores: Array,
    labels: Array | None,
    threshold: Any,
    fmt: str,
    metric: Any,
    max_detections: Any,
) -> Array:
    limit = len(boxes)
    if max_detections is not None:
        limit = min(limit, check_integer(op, "max_detections", max_detections, 0))
    rule = check_suppression(op, threshold, fmt, metric, limit)
    if limit == 0:
        return full_beside(boxes, (0,), INDEX)
    return backend_for(boxes, "nms")(boxes, scores, labels, rule)

"""Non-maximum suppression."""

from cuvision._core.arrays import backend_for, take_arrays, zeros_beside
from cuvision._core.boxes import FORMATS, METRICS, Suppression
from cuvision._core.checks import check_choice, check_fraction, check_integer
from cuvision._core.dtypes import INDEX, Array
from cuvision._core.interchange import to_framework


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
    boxes : [N, 4] array
        Of any real dtype. Overlaps are computed in float32, or in float64 for float64 boxes.
    scores : [N] array
        Of any real dtype. Equal scores go to the lower index, and NaN ranks first.
    iou_threshold : float
        From 0 to 1. A box whose overlap is exactly this is kept.
    fmt : {"xyxy", "xywh", "cxcywh"}
        Two corners, the top left corner and the size, or the centre and the size.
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
    like = boxes
    boxes, scores = take_arrays("nms", boxes=boxes, scores=scores)
    box_format = check_choice("nms", "fmt", fmt, FORMATS)
    if boxes.shape[1:] != (4,) and boxes.shape != (0,):
        is_wide = boxes.ndim == 2 and boxes.shape[1] > 4
        remedy = "; if more columns follow the box, pass boxes[:, :4]" if is_wide else ""
        raise ValueError(f"nms: boxes must be [N, 4] for fmt={fmt!r}, got {boxes.shape}{remedy}")
    limit = len(boxes)
    if scores.shape != (limit,):
        raise ValueError(f"nms: scores must be [{limit}], one for each box, got {scores.shape}")
    if max_detections is not None:
        limit = min(limit, check_integer("nms", "max_detections", max_detections, 0))
    rule = Suppression(
        check_fraction("nms", "iou_threshold", iou_threshold),
        box_format,
        check_choice("nms", "metric", metric, METRICS),
        limit,
    )
    if limit == 0:
        return to_framework(zeros_beside(boxes, (0,), INDEX), like)
    return to_framework(backend_for(boxes, "nms")(boxes, scores, rule), like)

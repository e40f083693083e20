"""Merging the boxes that greedy NMS would drop into the boxes that it keeps."""

from collections.abc import Iterator
from typing import Any, Literal

from cuvision._core.autocast import geometry_dtype
from cuvision._core.checks import check_choice
from cuvision._core.detections import MergedBoxes
from cuvision._core.devices import backend_for, converted, new_full
from cuvision._core.dispatch.entries import samples_of, shape_function
from cuvision._core.dispatch.operation import operation
from cuvision._core.dispatch.placeholders import array_code, derived
from cuvision._core.dispatch.samples import Arguments, SampleData, arguments
from cuvision._core.dispatch.specs import ArraySpec
from cuvision._core.dtypes import INDEX, DType
from cuvision._ops.boxes.formats import as_floats, float_result_dtype
from cuvision._ops.suppression.params import (
    SAMPLE_THRESHOLD,
    Suppression,
    check_suppression,
    take_scored_boxes,
)
from cuvision.typing import Array, ArrayLike, Metric

_IS_WEIGHTED = {"union": False, "weighted": True}


@operation("boxes", "scores", "idxs", values=("iou_threshold",), has_fixed_shape=False)
def merge_boxes(
    boxes: ArrayLike,
    scores: ArrayLike,
    iou_threshold: float,
    *,
    method: Literal["union", "weighted"],
    idxs: ArrayLike | None = None,
    metric: Metric = "iou",
) -> MergedBoxes:
    """Group boxes as greedy NMS does, and merge each group into one box.

    A box that NMS would drop joins the group of the best kept box that overlaps it by more than
    the threshold. Groups are formed from the boxes as they are given, not as they grow.

    Parameters
    ----------
    boxes : [N, 4] array
        In xyxy.
    scores : [N] array
    iou_threshold, metric
        As in `nms`.
    method : {"union", "weighted"}
        "union" gives a group's bounding box. With ``metric="ios"`` that joins the parts of objects
        that were cut by overlapping tiles. "weighted" gives the mean of its boxes, weighted by
        their scores, which must be finite and not negative. If they are all 0, it gives the
        best box.
    idxs : [N] array, optional
        Labels, as in `batched_nms`. A group then has boxes of one label.

    Returns
    -------
    MergedBoxes
        Its boxes keep their dtype, except that a mean of integers is float32.

    Notes
    -----
    A mean has the same bits on every run, and its weights are rounded to float32 unless the boxes
    are float64. On a GPU the call syncs with the host once.

    Examples
    --------
    >>> import cuvision
    >>> boxes = [[0, 0, 60, 20], [200, 0, 220, 20], [40, 0, 70, 20]]
    >>> merged = cuvision.merge_boxes(boxes, [0.9, 0.8, 0.4], 0.5, method="union", metric="ios")
    >>> merged.boxes.tolist(), merged.groups
    ([[0, 0, 70, 20], [200, 0, 220, 20]], array([0, 1, 0]))
    """
    specs, (taken, own_scores, *labels), rule, is_weighted = _check(
        "merge_boxes", boxes, scores, iou_threshold, method, idxs, metric
    )
    if not len(taken):
        empty = [new_full(taken, (0, *spec.shape[1:]), spec.dtype) for spec in vars(specs).values()]
        return MergedBoxes(*empty)
    floats = as_floats(converted(taken, geometry_dtype(taken.dtype)))
    launch = backend_for(floats, "suppression.merge_boxes").merge_boxes
    merged, indices, groups = launch(
        floats, own_scores, labels[0] if labels else None, rule, is_weighted
    )
    kept_scores = _picked(own_scores, indices, specs.scores.dtype)
    return MergedBoxes(derived(converted, merged, specs.boxes.dtype), kept_scores, indices, groups)


@shape_function(merge_boxes)
def _check(
    op: str, boxes: Any, scores: Any, iou_threshold: Any, method: Any, idxs: Any, metric: Any
) -> tuple[MergedBoxes, list[Array], Suppression, bool]:
    labelled = {} if idxs is None else {"idxs": idxs}
    arrays = take_scored_boxes(op, None, boxes=boxes, scores=scores, **labelled)
    is_weighted = check_choice(op, "method", method, _IS_WEIGHTED)
    count, dtype = len(arrays[0]), geometry_dtype(arrays[0].dtype)
    result = MergedBoxes(
        ArraySpec((None, 4), float_result_dtype(dtype) if is_weighted else dtype),
        ArraySpec((None,), geometry_dtype(arrays[1].dtype)),
        ArraySpec((None,), INDEX),
        ArraySpec((count,), INDEX),
    )
    return result, arrays, check_suppression(op, iou_threshold, "xyxy", metric, count), is_weighted


@array_code
def _picked(scores: Array, indices: Array, dtype: DType) -> Array:
    return converted(scores[indices], dtype)


@samples_of(merge_boxes)
def _samples(data: SampleData) -> Iterator[Arguments]:
    for count, method in (100, "weighted"), (1300, "union"):
        yield arguments(data.boxes(count), abs(data.values(count)), SAMPLE_THRESHOLD, method=method)

"""Multi-class NMS: turn a detector's raw output into detections, for a whole batch."""

from collections.abc import Iterator
from typing import Any

from cuvision._core.arrays import AXIS_LIMIT, take_arrays
from cuvision._core.autocast import geometry_dtype
from cuvision._core.checks import check_choice, check_flag, check_integer
from cuvision._core.detections import Detections
from cuvision._core.devices import (
    backend_for,
    converted,
    module_of,
    new_full,
    new_result,
)
from cuvision._core.dispatch.entries import samples_of, shape_function
from cuvision._core.dispatch.operation import operation
from cuvision._core.dispatch.placeholders import array_code
from cuvision._core.dispatch.samples import Arguments, SampleData, arguments
from cuvision._core.dispatch.specs import ArraySpec
from cuvision._core.dtypes import INDEX, compute_dtype_for
from cuvision._ops.boxes.formats import FORMATS, WIDTHS, as_floats, check_boxes
from cuvision._ops.suppression.params import (
    SAMPLE_THRESHOLD,
    Scoring,
    Selection,
    Suppression,
    check_suppression,
)
from cuvision._ops.suppression.scoring import check_scoring, readable_scoring
from cuvision.typing import Array, ArrayLike, BoxFormat, Metric, NmsMethod

_OP = "multiclass_nms"
_IMAGE_LIMIT = 2**24  # each image takes a GPU block, and ROCm launches no more blocks than this


@operation(
    "boxes",
    "scores",
    "score_threshold",
    "objectness",
    values=("iou_threshold", "score_threshold"),
    batching="batch",
    unbatched=("score_threshold",),
    static_floats=("score_threshold",),
)
def multiclass_nms(
    boxes: ArrayLike,
    scores: ArrayLike,
    iou_threshold: float | None,
    *,
    score_threshold: float | ArrayLike | None,
    objectness: ArrayLike | None = None,
    max_detections: int = 100,
    max_per_class: int | None = None,
    pre_nms_top_k: int | None = None,
    multi_label: bool = True,
    class_agnostic: bool = False,
    fmt: BoxFormat = "xyxy",
    metric: Metric = "iou",
    method: NmsMethod = "greedy",
) -> Detections:
    """Threshold, rank and suppress every class of every image, into a result of fixed shape.

    A candidate is a (box, class) pair whose score is above `score_threshold`. An image's
    candidates are visited by descending score, with ties broken by box and then by class. Each is
    kept unless a kept box of its class overlaps it by more than `iou_threshold`.

    Parameters
    ----------
    boxes : [B, N, K] array, or [B, N, C, K] with a box for each class
    scores : [B, N, C] array
        Both are read in place, whatever their strides. A NaN score is never a candidate.
    iou_threshold : float or None
        As in `nms`. None suppresses nothing, which is the top-k of DETR and of NMS-free heads.
    score_threshold : float, [C] array or None
        None lets every score through. A threshold for each class may be on the host even when the
        scores are on a GPU.
    objectness : [B, N] array, optional
        YOLOv5's. A candidate's score is then the product of the two, in at least float32, and the
        objectness must be above the class's threshold too. Other boxes' scores are not read.
    max_detections : int
        The most detections that an image keeps. The result is padded to this length.
    max_per_class : int, optional
        Once a class has kept this many, its later candidates are dropped. Under "greedy", they
        suppress nothing.
    pre_nms_top_k : int, optional
        Visit only this many of each image's candidates. Without it the result is exact.
    multi_label : bool
        If False, only each box's best class is a candidate. A tie goes to the lowest class. The
        class is chosen first, and then tested against its threshold.
    class_agnostic : bool
        True lets a box suppress those of other classes too.
    fmt, metric, method
        As in `nms`.

    Returns
    -------
    Detections

    Notes
    -----
    On a GPU the call never syncs with the host. It takes two launches, and two more for each
    2,048 of `max_detections` after the first.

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
    result, boxes, scoring, rule, selection = _check(
        _OP, boxes, scores, iou_threshold, score_threshold, objectness, max_detections,
        max_per_class, pre_nms_top_k, multi_label, class_agnostic, fmt, metric, method,
    )  # fmt: skip
    return _detect(list(vars(result).values()), boxes, scoring, rule, selection)


@shape_function(multiclass_nms)
def _check(
    op: str, boxes: Any, scores: Any, iou_threshold: Any, score_threshold: Any, objectness: Any,
    max_detections: Any, max_per_class: Any, pre_nms_top_k: Any, multi_label: Any,
    class_agnostic: Any, fmt: str, metric: Any, method: Any,
) -> tuple[Detections, Array, Scoring, Suppression, Selection]:  # fmt: skip
    if objectness is None:
        boxes, scores = take_arrays(op, boxes=boxes, scores=scores)
    else:
        boxes, scores, objectness = take_arrays(
            op, boxes=boxes, scores=scores, objectness=objectness
        )
    width = WIDTHS[check_choice(op, "fmt", fmt, FORMATS)]
    boxes = _check_shapes(boxes, scores, fmt)
    limit = check_integer(op, "max_detections", max_detections, 0, AXIS_LIMIT - 1)
    overlap = 1.0 if iou_threshold is None else iou_threshold  # no overlap is above 1
    rule = check_suppression(op, overlap, fmt, metric, limit, method)
    scoring, score_dtype = check_scoring(op, scores, objectness, score_threshold)
    per_class = _check_cap("max_per_class", max_per_class)
    selection = Selection(
        _check_cap("pre_nms_top_k", pre_nms_top_k),
        per_class,
        min(limit, per_class * scores.shape[2]),
        check_flag(op, "multi_label", multi_label),
        check_flag(op, "class_agnostic", class_agnostic),
    )
    padded = len(scores), limit
    indices = ArraySpec(padded, INDEX)
    result = Detections(
        ArraySpec((*padded, width), geometry_dtype(boxes.dtype)),
        ArraySpec(padded, score_dtype),
        indices,
        indices,
        ArraySpec(padded[:1], INDEX),
    )
    return result, boxes, scoring, rule, selection


def _detect(
    specs: list[ArraySpec], boxes: Array, scoring: Scoring, rule: Suppression, selection: Selection
) -> Detections:
    scores = scoring.scores
    if not (scores.size and selection.max_kept and selection.top_k):
        padding = zip(specs, (0, 0, -1, -1, 0), strict=True)
        return Detections(*[new_full(boxes, spec.shape, spec.dtype, pad) for spec, pad in padding])
    floats, readable = as_floats(boxes), readable_scoring(scoring)
    is_product = scoring.objectness is not None
    score_dtype = compute_dtype_for(readable.scores.dtype) if is_product else readable.scores.dtype
    written = zip(specs, (floats.dtype, score_dtype, INDEX, INDEX, INDEX), strict=True)
    fields = [new_result(boxes, spec.shape, dtype) for spec, dtype in written]
    launch = backend_for(boxes, "suppression.multiclass_nms").multiclass_nms
    launch(floats, readable, rule, selection, tuple(fields))
    are_exact = floats is boxes, is_product or readable.scores is scores
    for position, source in enumerate((boxes, scores)):
        if are_exact[position]:
            fields[position] = converted(fields[position], specs[position].dtype)
        else:  # the float copy may be rounded, so read the original; `autocast` keeps its dtype
            fields[position] = _gather(source, fields[2], fields[3])
    return Detections(*fields)


@array_code
def _gather(source: Array, labels: Array, indices: Array) -> Array:
    """The detections' entries of [B, N, C or 1, ...] boxes or scores, padded with 0."""
    xp = module_of(source)
    images = xp.arange(len(source))[:, None]
    picked = source[images, indices, labels if source.shape[2] > 1 else 0]
    is_kept = (indices >= 0).reshape(indices.shape + (1,) * (source.ndim - 3))
    return xp.ascontiguousarray(xp.where(is_kept, picked, source.dtype.type(0)))


def _check_shapes(boxes: Array, scores: Array, fmt: str) -> Array:
    """Check that the shapes agree, and return `boxes` as [B, N, C or 1, K]."""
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


def _check_cap(name: str, value: Any) -> int:
    most = AXIS_LIMIT - 1
    return most if value is None else min(check_integer(_OP, name, value, 0), most)


@samples_of(multiclass_nms)
def _samples(data: SampleData) -> Iterator[Arguments]:
    boxes = data.boxes(2, 100)
    # Either a box's classes are adjacent in memory, or as in a YOLO head, a class's boxes are.
    for scores in data.values(2, 100, 20), data.values(2, 20, 100).swapaxes(1, 2):
        for multi_label in (True, False):
            options = {"score_threshold": 0.5, "multi_label": multi_label}
            yield arguments(boxes, scores, SAMPLE_THRESHOLD, **options)
    oriented = {"fmt": "cxcywhr", "metric": "probiou", "method": "fast"}  # as YOLO suppresses those
    yield arguments(
        data.boxes(2, 100, is_rotated=True), scores, SAMPLE_THRESHOLD, **options, **oriented
    )

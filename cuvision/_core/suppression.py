"""What the kinds of non-maximum suppression share: their arguments, and their rules as records."""

from typing import Any, NamedTuple

from cuvision._core.arrays import take_named_arrays
from cuvision._core.boxes import FORMATS, METRICS, as_floats, check_boxes
from cuvision._core.checks import check_choice, check_fraction
from cuvision._core.dtypes import Array
from cuvision._core.placeholders import derived


class Suppression(NamedTuple):
    """When one box removes another, and how many may stay."""

    threshold: float
    format: int
    metric: int
    limit: int


class Decay(NamedTuple):
    """How soft NMS lowers a score, and when it drops a box."""

    is_linear: bool
    sigma: float
    score_threshold: float
    iou_threshold: float  # at or below which nothing decays


def negative_score_error() -> ValueError:
    return ValueError(
        "soft_nms: scores has a negative score above score_threshold, and decaying that would "
        "raise it; pass probabilities, such as the sigmoid of logits"
    )


class Selection(NamedTuple):
    """Which of an image's (box, class) pairs multi-class NMS visits, and how classes count."""

    least_score: float  # NaN if no score will do
    top_k: int
    per_class: int
    enough: int  # detections, at which no more can be kept
    multi_label: bool
    class_agnostic: bool


def take_scored_boxes(op: str, fmt: str, **arguments: Any) -> list[Array]:
    """`boxes` as floats, then the other arguments, each of which has an entry for each box."""
    arrays = take_named_arrays(op, arguments, "fiub" if "idxs" in arguments else "fiu")
    check_choice(op, "fmt", fmt, FORMATS)
    boxes = check_boxes(op, "boxes", arrays[0], fmt, "N")
    expected = boxes.shape[:1]
    for name, array in zip(arguments, arrays, strict=True):
        if array.dtype.kind == "b" and name != "idxs":
            raise TypeError(f"{op}: {name} must hold integers or floats, got bool")
        if array.shape != expected and name != "boxes":
            remedy = f"; pass {name}.reshape(-1)" if array.size == len(boxes) else ""
            raise ValueError(
                f"{op}: {name} must be [{len(boxes)}], one for each box, got {array.shape}"
                f"{remedy or '; filter it as the boxes were filtered'}"
            )
    arrays[0] = as_floats(boxes)
    return arrays


def check_suppression(op: str, threshold: Any, fmt: str, metric: Any, limit: int) -> Suppression:
    return Suppression(
        derived(check_fraction, op, "iou_threshold", threshold),
        FORMATS[fmt],
        check_choice(op, "metric", metric, METRICS),
        limit,
    )

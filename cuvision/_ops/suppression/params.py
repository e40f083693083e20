"""Argument checks that the NMS ops share, and the records that their backends receive."""

import math
from typing import Any, NamedTuple

from cuvision._core.arrays import take_named_arrays
from cuvision._core.checks import check_choice, check_fraction
from cuvision._core.dispatch.placeholders import derived
from cuvision._core.dtypes import Array
from cuvision._ops.boxes.formats import FORMATS, SYMMETRIC_METRICS, check_boxes, check_metric

# For the sample calls. It is irrational, so no overlap of integer boxes is within rounding of it.
SAMPLE_THRESHOLD = math.sqrt(0.2)
_IS_FAST = {"greedy": False, "fast": True}


class Suppression(NamedTuple):
    """When one box suppresses another, and how many boxes may be kept."""

    threshold: float
    format: int
    metric: int
    limit: int
    is_fast: bool  # whether a box that was dropped still suppresses others


class Decay(NamedTuple):
    """How soft NMS lowers a score, and when it drops a box."""

    is_linear: bool
    sigma: float
    score_threshold: float
    iou_threshold: float  # an IoU at or below this decays nothing


def negative_score_error() -> ValueError:
    return ValueError(
        "soft_nms: scores has a negative score above score_threshold, and decaying that would "
        "raise it; pass probabilities, such as the sigmoid of logits"
    )


def bad_weight_error() -> ValueError:
    return ValueError(
        "merge_boxes: scores has a score that is negative or not finite, and so cannot weigh a "
        "box; pass probabilities, such as the sigmoid of logits"
    )


class Scoring(NamedTuple):
    """The scores of a batch's (box, class) pairs, and which of them are candidates."""

    scores: Array  # [B, N, C]
    objectness: Array | None  # [B, N], in the dtype of `scores`
    min_score: float  # inclusive; NaN if no score can pass
    thresholds: Array | None  # [C], exclusive and in the compute type; on the host or the device


class Selection(NamedTuple):
    """Which of an image's candidates multi-class NMS visits, and its limits on them."""

    top_k: int
    per_class: int
    max_kept: int  # the most that an image can keep: min(max_detections, per_class * classes)
    multi_label: bool
    class_agnostic: bool


def take_scored_boxes(op: str, fmt: str | None, **arguments: Any) -> list[Array]:
    """Return `boxes`, then the other arguments, each checked to be [N]. See `check_boxes`."""
    arrays = take_named_arrays(op, arguments, may_be_bool={"idxs"})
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
    arrays[0] = boxes
    return arrays


def check_suppression(
    op: str, threshold: Any, fmt: str, metric: Any, limit: int, method: Any = "greedy"
) -> Suppression:
    return Suppression(
        derived(check_fraction, op, "iou_threshold", threshold),
        FORMATS[fmt],
        check_metric(op, metric, SYMMETRIC_METRICS, fmt),
        limit,
        check_choice(op, "method", method, _IS_FAST),
    )

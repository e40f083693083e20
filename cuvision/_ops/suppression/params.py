"""Argument checks that the NMS ops share, and the records that their backends receive."""

import math
from typing import Any, NamedTuple

from cuvision._core.arrays import take_named_arrays
from cuvision._core.checks import check_choice, check_fraction
from cuvision._core.dispatch.placeholders import derived
from cuvision._core.dtypes import Array
from cuvision._ops.boxes.formats import FORMATS, METRICS, as_floats, check_boxes

# For the sample calls. It is irrational, so no overlap of integer boxes is within rounding of it.
SAMPLE_THRESHOLD = math.sqrt(0.2)


class Suppression(NamedTuple):
    """When one box suppresses another, and how many boxes may be kept."""

    threshold: float
    format: int
    metric: int
    limit: int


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


class Selection(NamedTuple):
    """Which of an image's (box, class) pairs multi-class NMS visits, and its limits on them."""

    min_score: float  # inclusive; NaN if no score can pass
    top_k: int
    per_class: int
    max_kept: int  # the most that an image can keep: min(max_detections, per_class * classes)
    multi_label: bool
    class_agnostic: bool


def take_scored_boxes(op: str, fmt: str, **arguments: Any) -> list[Array]:
    """Return `boxes` as floats, then the other arguments, each checked to be [N]."""
    arrays = take_named_arrays(op, arguments, may_be_bool={"idxs"})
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

"""The scores of `multiclass_nms`: the objectness, and one threshold or one for each class."""

import functools
import math
from typing import Any

import numpy as np

from cuvision._core.arrays import take_parameter
from cuvision._core.autocast import geometry_dtype
from cuvision._core.checks import check_threshold
from cuvision._core.devices import broadcast_to, contiguous, converted, sent
from cuvision._core.dispatch.placeholders import Placeholder, Variable, derived
from cuvision._core.dispatch.specs import ArraySpec
from cuvision._core.dtypes import (
    FLOAT32,
    FLOAT64,
    Array,
    DType,
    compute_dtype_for,
    exact_float_dtype,
)
from cuvision._core.interop.view import is_array
from cuvision._ops.suppression.params import Scoring


def check_scoring(
    op: str, scores: Array, objectness: Array | None, threshold: Any
) -> tuple[Scoring, DType]:
    """Also return the dtype of the detections' scores. `readable_scoring` converts the arrays."""
    if objectness is None:
        dtype = geometry_dtype(scores.dtype)
    elif objectness.shape == scores.shape[:2]:
        is_wide = FLOAT64 in map(compute_dtype_for, (scores.dtype, objectness.dtype))
        dtype = FLOAT64 if is_wide else FLOAT32
    else:
        remedy = {
            (*scores.shape[:2], 1): "; pass objectness[..., 0]",
            scores.shape[1:2]: "; for one image pass objectness[None]",
        }.get(objectness.shape, "")
        raise ValueError(
            f"{op}: objectness must be {list(scores.shape[:2])}, one for each box, "
            f"got {objectness.shape}{remedy}"
        )
    compute_dtype = compute_dtype_for(_read_dtype(scores, objectness))
    if type(threshold) is not float and _is_array(threshold):
        threshold = take_parameter(op, "score_threshold", threshold, "scores", scores)
        classes = scores.shape[2]
        if threshold.shape not in ((), (classes,)):
            raise ValueError(
                f"{op}: score_threshold must be one number, or [{classes}] with one for each "
                f"class, got {threshold.shape}; give inf for a class that is not wanted"
            )
        if type(threshold) not in (np.ndarray, Variable):  # its values cannot be seen
            return Scoring(scores, objectness, -math.inf, threshold), dtype
        if threshold.shape:
            table = derived(_host_thresholds, op, threshold, compute_dtype)
            return Scoring(scores, objectness, derived(_lowest, table), table), dtype
    min_score = derived(_min_score, op, threshold, compute_dtype)
    return Scoring(scores, objectness, min_score, None), dtype


def readable_scoring(scoring: Scoring) -> Scoring:
    """With the arrays in the dtypes that kernels read, and on the device of the scores."""
    scores, objectness, min_score, thresholds = scoring
    dtype = _read_dtype(scores, objectness)
    if objectness is not None:
        objectness = converted(objectness, dtype)
    if thresholds is not None:
        thresholds = sent(converted(thresholds, compute_dtype_for(dtype)), scores)
        thresholds = contiguous(broadcast_to(thresholds, scores.shape[2:]))
    return Scoring(converted(scores, dtype), objectness, min_score, thresholds)


def _read_dtype(scores: Array, objectness: Array | None) -> DType:
    dtype = exact_float_dtype(scores.dtype)
    if objectness is None or exact_float_dtype(objectness.dtype) == dtype:
        return dtype
    return FLOAT64 if FLOAT64 in (dtype, exact_float_dtype(objectness.dtype)) else FLOAT32


def _is_array(threshold: Any) -> bool:
    return isinstance(threshold, list | tuple | ArraySpec | Placeholder) or (
        bool(threshold.shape) if type(threshold) is Variable else is_array(threshold)
    )


def _host_thresholds(op: str, thresholds: Array, compute_dtype: DType) -> Array:
    table = converted(thresholds, compute_dtype)
    if np.isnan(table).any():
        raise ValueError(f"{op}: score_threshold must hold numbers, got nan")
    return table


def _lowest(thresholds: Array) -> float:
    return float(thresholds.min(initial=math.inf))


def _min_score(op: str, threshold: Any, compute_dtype: DType) -> float:
    """The lowest score that passes: the next number above `threshold` in `compute_dtype`."""
    if threshold is None:
        return -math.inf
    rounded = check_threshold(op, "score_threshold", threshold, compute_dtype)
    if 1e-37 < abs(rounded) < 1e38:  # the usual case, which no floating-point mode changes
        return _next_above(rounded, compute_dtype)
    with np.errstate(all="ignore"):
        above = float(np.nextafter(compute_dtype.type(rounded), math.inf))
    if above > rounded:
        return above
    # Nothing is above infinity, and a process that flushes denormals treats them all as 0.
    return math.nan if rounded == math.inf else max(float(np.finfo(compute_dtype).tiny), above)


@functools.lru_cache(maxsize=64)
def _next_above(number: float, compute_dtype: DType) -> float:
    return float(np.nextafter(compute_dtype.type(number), math.inf))

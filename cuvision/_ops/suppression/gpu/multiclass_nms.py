"""Launches ``find_candidates.cu``, ``multiclass_nms.cu`` and ``sweep_candidates.cu``."""

from typing import NamedTuple

import numpy as np

from cuvision._core.detections import DetectionArrays
from cuvision._core.devices import new_array, new_full
from cuvision._core.dispatch.placeholders import derived
from cuvision._core.dtypes import INT32, Array
from cuvision._gpu.loader import (
    MAX_BLOCKS_YZ,
    ceil_div,
    division_magic,
    element_strides,
    is_transposed,
    load_kernel,
)
from cuvision._gpu.sources import constant
from cuvision._ops.boxes.gpu.box_layout import BoxLayout, box_layout, shape_options
from cuvision._ops.suppression.gpu.ranking import score_options
from cuvision._ops.suppression.params import Scoring, Selection, Suppression

_THREADS = constant("suppression/find_candidates", "THREADS")
_SCORES_PER_BLOCK = _THREADS * constant("suppression/find_candidates", "SCORES_PER_THREAD")
_SOURCE = "suppression/multiclass_nms"
_KEPT_PER_LAUNCH, _PROGRESS_WORDS = (
    constant(_SOURCE, name) for name in ("KEPT_PER_LAUNCH", "PROGRESS_WORDS")
)
_SWEEP_BLOCKS = 2048  # over the whole batch, which is enough to fill a GPU


class ScoreScan(NamedTuple):
    image_step: int
    line_step: int
    score_step: int
    objectness_image_step: int
    objectness_box_step: int
    capacity: int
    length_step: int
    lines: int
    length: int
    classes: int
    is_by_class: bool


class MulticlassLayout(NamedTuple):
    boxes: BoxLayout
    box_class_step: int
    score_image_step: int
    score_box_step: int
    score_class_step: int
    objectness_image_step: int
    objectness_box_step: int
    capacity: int
    state_step: int
    suppressors_word: int


class KeepRule(NamedTuple):
    classes: int
    by_classes: tuple[int, int]
    metric: int
    limit: int
    max_kept: int
    top_k: int
    per_class: int
    by_label: bool
    is_fast: bool


class MulticlassParams(NamedTuple):
    layout: MulticlassLayout
    rule: KeepRule
    threshold: float
    goal: int


def multiclass_nms(
    boxes: Array, scoring: Scoring, rule: Suppression, limits: Selection, results: DetectionArrays
) -> None:
    scores, objectness = scoring.scores, scoring.objectness
    batch, count, classes = scores.shape
    capacity = count * classes if limits.multi_label else count
    visited = min(capacity, limits.top_k)
    max_kept = min(limits.max_kept, visited)
    suppressors_word = _PROGRESS_WORDS + (classes if limits.per_class < max_kept else 0)
    words = suppressors_word + (visited if rule.is_fast else max_kept)
    states = new_full(scores, (batch, 4 * ceil_div(words, 4)), INT32)  # each aligned to 16 bytes
    lists = _find_candidates(scoring, limits.multi_label, capacity, states)

    layout = MulticlassLayout._make((
        box_layout(boxes, rule.format), element_strides(boxes)[2], *element_strides(scores),
        *_objectness_steps(objectness), capacity, states.shape[1], suppressors_word,
    ))  # fmt: skip
    keep_rule = KeepRule(
        classes, division_magic(classes), rule.metric, rule.limit, max_kept, limits.top_k,
        limits.per_class, not limits.class_agnostic, rule.is_fast,
    )  # fmt: skip
    options = {**shape_options(boxes, rule.metric), **score_options(scores.dtype)}
    blocks = min(ceil_div(capacity, _THREADS), ceil_div(_SWEEP_BLOCKS, batch))
    for goal in (*range(_KEPT_PER_LAUNCH, max_kept, _KEPT_PER_LAUNCH), max_kept):
        params = derived(MulticlassParams, layout, keep_rule, rule.threshold, goal)
        load_kernel(_SOURCE, **options)(
            (batch,), (_THREADS,), boxes, scores, objectness, lists, states, params, *results
        )
        if goal < max_kept:
            sweep = load_kernel("suppression/sweep_candidates", **options)
            sweep((batch * blocks,), (_THREADS,), boxes, lists, states, params, blocks)


def _objectness_steps(objectness: Array | None) -> list[int]:
    return [0, 0] if objectness is None else element_strides(objectness)


def _find_candidates(scoring: Scoring, multi_label: bool, capacity: int, states: Array) -> Array:
    """Return [B, capacity, 2] lists of candidates. Each image's state starts with its length."""
    scores, objectness, min_score, thresholds = scoring
    batch, _, classes = scores.shape
    name, per_block = (
        ("all_pairs", _SCORES_PER_BLOCK) if multi_label else ("best_classes", _THREADS)
    )
    is_by_class = multi_label and is_transposed(scores)
    view = scores.swapaxes(1, 2) if is_by_class else scores
    scan = ScoreScan._make((
        *element_strides(view), *_objectness_steps(objectness), capacity, states.shape[1],
        *view.shape[1:], classes, is_by_class,
    ))  # fmt: skip
    options = score_options(scores.dtype)
    lists = new_array(scores, (batch, capacity, 2), np.dtype(options["KEY"]))
    launch = load_kernel("suppression/find_candidates", name, **options)
    for first in range(0, batch, MAX_BLOCKS_YZ):
        grid = ceil_div(capacity, per_block), min(batch - first, MAX_BLOCKS_YZ)
        launch(
            grid, (_THREADS,), view, objectness, scan, first, min_score, thresholds, lists, states
        )
    return lists

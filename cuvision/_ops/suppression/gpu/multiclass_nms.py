"""Launches ``find_candidates.cu`` and ``multiclass_nms.cu``."""

from typing import NamedTuple

import numpy as np

from cuvision._core.detections import DetectionArrays
from cuvision._core.devices import new_array, new_full
from cuvision._core.dtypes import INT32, Array
from cuvision._gpu.loader import (
    MAX_BLOCKS_YZ,
    ceil_div,
    element_strides,
    is_transposed,
    load_kernel,
)
from cuvision._gpu.sources import constant
from cuvision._ops.boxes.gpu.box_layout import BoxLayout, box_layout, box_options
from cuvision._ops.suppression.gpu.ranking import score_options
from cuvision._ops.suppression.params import Selection, Suppression

_THREADS = constant("suppression/find_candidates", "THREADS")
_SCORES_PER_BLOCK = _THREADS * constant("suppression/find_candidates", "SCORES_PER_THREAD")


class ScoreScan(NamedTuple):
    image_step: int
    line_step: int
    score_step: int
    capacity: int
    lines: int
    length: int
    pairs_per_line: int
    pairs_per_score: int


class MulticlassLayout(NamedTuple):
    boxes: BoxLayout
    box_class_step: int
    score_image_step: int
    score_box_step: int
    score_class_step: int
    capacity: int


class KeepRule(NamedTuple):
    classes: int
    metric: int
    limit: int
    max_kept: int
    top_k: int
    per_class: int
    by_label: bool


class MulticlassParams(NamedTuple):
    layout: MulticlassLayout
    rule: KeepRule


def multiclass_nms(
    boxes: Array, scores: Array, rule: Suppression, selection: Selection, results: DetectionArrays
) -> None:
    batch, _, classes = scores.shape
    image_step, box_step, class_step = element_strides(scores)
    options = {**box_options(boxes), **score_options(scores.dtype)}
    lists, lengths = _find_candidates(scores, selection)
    layout = MulticlassLayout(
        box_layout(boxes, rule.format), element_strides(boxes)[2],
        image_step, box_step, class_step, lists.shape[1],
    )  # fmt: skip
    keep_rule = KeepRule(
        classes, rule.metric, rule.limit, selection.max_kept, selection.top_k, selection.per_class,
        not selection.class_agnostic,
    )  # fmt: skip
    load_kernel("suppression/multiclass_nms", **options)(
        (batch,), (_THREADS,),
        boxes, scores, lists, lengths, MulticlassParams(layout, keep_rule), rule.threshold,
        *results,
    )  # fmt: skip


def _find_candidates(scores: Array, selection: Selection) -> tuple[Array, Array]:
    """Return [B, capacity, 2] lists of (key, pair), sized for the worst case, and their lengths."""
    batch, count, classes = scores.shape
    options = score_options(scores.dtype)
    name, capacity, per_block = "best_classes", count, _THREADS
    view, pair_steps = scores, (classes, 1)
    if selection.multi_label:
        name, capacity, per_block = "all_pairs", count * classes, _SCORES_PER_BLOCK
        if is_transposed(scores):
            view, pair_steps = scores.swapaxes(1, 2), (1, classes)
    scan = ScoreScan._make((*element_strides(view), capacity, *view.shape[1:], *pair_steps))
    lists = new_array(scores, (batch, capacity, 2), np.dtype(options["KEY"]))
    lengths = new_full(scores, (batch,), INT32)
    launch = load_kernel("suppression/find_candidates", name, **options)
    for first in range(0, batch, MAX_BLOCKS_YZ):
        grid = ceil_div(capacity, per_block), min(batch - first, MAX_BLOCKS_YZ)
        launch(grid, (_THREADS,), view, scan, first, selection.min_score, lists, lengths)
    return lists, lengths

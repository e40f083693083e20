"""Launches ``find_candidates.cu`` and ``multiclass_nms.cu``."""

from typing import NamedTuple

import numpy as np

from cuvision._core.detections import Fields
from cuvision._core.devices import full_beside, new_array
from cuvision._core.dtypes import INT32, Array
from cuvision._core.suppression import Selection, Suppression
from cuvision._gpu.boxes import box_layout, shape_options
from cuvision._gpu.loader import MOST_BLOCKS_YZ, blocks_for, is_transposed, load_kernel, steps_of
from cuvision._gpu.ranking import score_options
from cuvision._gpu.sources import constant

_THREADS = constant("find_candidates", "THREADS")
_SCORES_PER_BLOCK = _THREADS * constant("find_candidates", "SCORES_PER_THREAD")


class Scan(NamedTuple):
    image_step: int
    line_step: int
    place_step: int
    capacity: int
    lines: int
    length: int
    pairs_per_line: int
    pairs_per_place: int


class Job(NamedTuple):
    box_class_step: int
    score_image_step: int
    score_box_step: int
    score_class_step: int
    capacity: int
    classes: int
    metric: int
    limit: int
    enough: int
    top_k: int
    per_class: int
    by_label: bool


def multiclass_nms(
    boxes: Array, scores: Array, rule: Suppression, selection: Selection, results: Fields
) -> None:
    batch, _, classes = scores.shape
    image_step, box_step, class_step = steps_of(scores)
    options = {**shape_options(boxes), **score_options(scores.dtype)}
    lists, lengths = _find_candidates(scores, selection)
    job = Job(
        steps_of(boxes)[2], image_step, box_step, class_step, lists.shape[1], classes,
        rule.metric, rule.limit, selection.enough, selection.top_k, selection.per_class,
        not selection.class_agnostic,
    )  # fmt: skip
    load_kernel("multiclass_nms", "multiclass_nms", **options)(
        (batch,), (_THREADS,),
        boxes, box_layout(boxes, rule.format), scores, lists, lengths, job, rule.threshold,
        *results,
    )  # fmt: skip


def _find_candidates(scores: Array, selection: Selection) -> tuple[Array, Array]:
    """[B, capacity, 2] lists, with room for every score to pass, and their lengths."""
    batch, count, classes = scores.shape
    options = score_options(scores.dtype)
    name, capacity, per_block = "best_classes", count, _THREADS
    view, pair_steps = scores, (classes, 1)
    if selection.multi_label:
        name, capacity, per_block = "all_pairs", count * classes, _SCORES_PER_BLOCK
        if is_transposed(scores):
            view, pair_steps = scores.swapaxes(1, 2), (1, classes)
    scan = Scan._make((*steps_of(view), capacity, *view.shape[1:], *pair_steps))
    lists = new_array(scores, (batch, capacity, 2), np.dtype(options["KEY"]))
    lengths = full_beside(scores, (batch,), INT32)
    launch = load_kernel("find_candidates", name, **options)
    for first in range(0, batch, MOST_BLOCKS_YZ):
        grid = blocks_for(capacity, per_block), min(batch - first, MOST_BLOCKS_YZ)
        launch(grid, (_THREADS,), view, scan, first, selection.least_score, lists, lengths)
    return lists, lengths

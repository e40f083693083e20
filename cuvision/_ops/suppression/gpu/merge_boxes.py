"""Launches ``merge_boxes.cu``, after NMS."""

from typing import NamedTuple

from cuvision._core.devices import as_readable, new_array
from cuvision._core.dispatch.placeholders import derived
from cuvision._core.dtypes import INDEX, INT32, Array, storage_of
from cuvision._gpu.loader import ceil_div, element_strides, load_kernel
from cuvision._gpu.sources import constant
from cuvision._ops.boxes.gpu.box_layout import BoxLayout, box_layout, shape_options
from cuvision._ops.suppression.gpu.nms import find_kept
from cuvision._ops.suppression.gpu.ranking import label_keys
from cuvision._ops.suppression.params import Suppression, bad_weight_error

_SOURCE = "suppression/merge_boxes"
_THREADS = constant(_SOURCE, "THREADS")
_MAX_BLOCKS = 2048  # for the groups, whose number the host does not know yet


class MergeLayout(NamedTuple):
    boxes: BoxLayout
    weight_step: int
    weight_storage: int
    length: int


def merge_boxes(
    boxes: Array, scores: Array, labels: Array | None, rule: Suppression, is_weighted: bool
) -> tuple[Array, Array, Array]:
    """The merged boxes, the kept indices, and each box's group."""
    count, keys = len(boxes), None if labels is None else label_keys(labels)
    kept, kept_count = find_kept(boxes, scores, keys, rule)
    weights = as_readable(scores, boxes) if is_weighted else None
    described = (0, 0) if weights is None else (*element_strides(weights), storage_of(weights))
    layout = MergeLayout._make((box_layout(boxes, rule.format), *described, count))
    groups, merged = new_array(boxes, (count,), INDEX), new_array(boxes, (count, 4), boxes.dtype)
    rows, options = new_array(boxes, (), INT32), shape_options(boxes, rule.metric)
    load_kernel(_SOURCE, "find_groups", **options)(
        (ceil_div(count, _THREADS),), (_THREADS,),
        boxes, weights, keys, layout, rule.metric, rule.threshold, kept, kept_count, groups,
    )  # fmt: skip
    load_kernel(_SOURCE, "merge_groups", **options)(
        (min(ceil_div(count, _THREADS // 32), _MAX_BLOCKS),), (_THREADS,),
        boxes, weights, layout, kept, kept_count, groups, merged, rows,
    )  # fmt: skip
    length = derived(_checked_count, boxes.plan.read_count(rows))
    return boxes.plan.first_of(merged, length), boxes.plan.first_of(kept, length), groups


def _checked_count(rows: int) -> int:
    if rows < 0:
        raise bad_weight_error()
    return rows

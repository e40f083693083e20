"""Launches ``soft_nms.cu``."""

from typing import NamedTuple

from cuvision._core.devices import new_array
from cuvision._core.dispatch.placeholders import derived
from cuvision._core.dtypes import INDEX, INT32, Array, compute_dtype_for
from cuvision._gpu.loader import element_strides, load_kernel, type_name
from cuvision._gpu.sources import constant
from cuvision._ops.boxes.gpu.box_layout import BoxLayout, box_layout, box_options
from cuvision._ops.suppression.gpu.ranking import label_keys
from cuvision._ops.suppression.params import Decay, negative_score_error

_THREADS = constant("suppression/soft_nms", "THREADS")
_MAX_FIELDS = constant("suppression/soft_nms", "MAX_FIELDS")


class SoftNmsLayout(NamedTuple):
    boxes: BoxLayout
    score_step: int
    length: int


def soft_nms(
    boxes: Array, scores: Array, labels: Array | None, box_format: int, decay: Decay
) -> tuple[Array, Array]:
    count, width = boxes.shape
    keys = None if labels is None else label_keys(labels)
    fields = 4 if width == 4 else _MAX_FIELDS
    shapes = new_array(boxes, (count, fields), compute_dtype_for(boxes.dtype))
    live_scores, live_indices, picked, final_scores = (
        new_array(boxes, (count,), dtype) for dtype in (scores.dtype, INT32, INDEX, scores.dtype)
    )
    picks = new_array(boxes, (), INT32)
    layout = SoftNmsLayout(box_layout(boxes, box_format), element_strides(scores)[0], count)
    load_kernel("suppression/soft_nms", **box_options(boxes), SCORE=type_name(scores.dtype))(
        (1,), (_THREADS,),
        boxes, scores, keys, layout, decay,
        shapes, live_scores, live_indices, picked, final_scores, picks,
    )  # fmt: skip
    length = derived(_checked_count, boxes.plan.read_count(picks))
    return boxes.plan.first_of(picked, length), boxes.plan.first_of(final_scores, length)


def _checked_count(picks: int) -> int:
    if picks < 0:
        raise negative_score_error()
    return picks

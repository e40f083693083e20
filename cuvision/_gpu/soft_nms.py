"""Launches ``soft_nms.cu``."""

from cuvision._core.devices import new_array
from cuvision._core.dtypes import INDEX, INT32, Array, compute_dtype
from cuvision._core.placeholders import derived
from cuvision._core.suppression import Decay, negative_score_error
from cuvision._gpu.boxes import box_layout, shape_options
from cuvision._gpu.loader import load_kernel, steps_of, type_name
from cuvision._gpu.ranking import label_keys
from cuvision._gpu.sources import constant

_THREADS = constant("soft_nms", "THREADS")
_MOST_FIELDS = constant("soft_nms", "MOST_FIELDS")


def soft_nms(
    boxes: Array, scores: Array, labels: Array | None, box_format: int, decay: Decay
) -> tuple[Array, Array]:
    count, width = boxes.shape
    keys = None if labels is None else label_keys(labels)
    fields = 4 if width == 4 else _MOST_FIELDS
    shapes = new_array(boxes, (count, fields), compute_dtype(boxes.dtype))
    live_scores, live_boxes, picked, final = (
        new_array(boxes, (count,), dtype) for dtype in (scores.dtype, INT32, INDEX, scores.dtype)
    )
    picks = new_array(boxes, (), INT32)
    load_kernel("soft_nms", "soft_nms", **shape_options(boxes), SCORE=type_name(scores.dtype))(
        (1,), (_THREADS,),
        boxes, box_layout(boxes, box_format), scores, *steps_of(scores), keys, count, decay,
        shapes, live_scores, live_boxes, picked, final, picks,
    )  # fmt: skip
    length = derived(_checked_count, boxes.plan.read_count(picks))
    return boxes.plan.first_of(picked, length), boxes.plan.first_of(final, length)


def _checked_count(picks: int) -> int:
    if picks < 0:
        raise negative_score_error()
    return picks

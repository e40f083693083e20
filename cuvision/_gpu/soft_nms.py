"""Launches ``soft_nms.cu``."""

from typing import NamedTuple

import cupy
import numpy as np

from cuvision._core import suppression
from cuvision._core.dtypes import INDEX, Array, compute_dtype
from cuvision._gpu.boxes import box_layout, shape_options
from cuvision._gpu.loader import load_kernel, steps_of, type_name
from cuvision._gpu.ranking import label_keys
from cuvision._gpu.sources import constant

_THREADS = constant("soft_nms", "THREADS")
_MOST_FIELDS = constant("soft_nms", "MOST_FIELDS")


class Decay(NamedTuple):
    is_linear: bool
    sigma: float
    score_threshold: float
    iou_threshold: float


def soft_nms(
    boxes: Array, scores: Array, labels: Array | None, decay: suppression.Decay
) -> tuple[Array, Array]:
    count, width = boxes.shape
    record = Decay(decay.is_linear, decay.sigma, decay.score_threshold, decay.iou_threshold)
    launch = load_kernel(
        "soft_nms", "soft_nms", **shape_options(boxes), SCORE=type_name(scores.dtype)
    )
    with boxes.device:
        keys = None if labels is None else label_keys(labels)
        shapes = cupy.empty((count, 4 if width == 4 else _MOST_FIELDS), compute_dtype(boxes.dtype))
        live = cupy.empty(count, scores.dtype), cupy.empty(count, np.int32)
        picked, final = cupy.empty(count, INDEX), cupy.empty(count, scores.dtype)
        picks = cupy.empty((), np.int32)
        launch(
            (1,), (_THREADS,),
            boxes, box_layout(boxes, decay.format), scores, *steps_of(scores), keys, count, record,
            shapes, *live, picked, final, picks,
        )  # fmt: skip
        length = picks.item()
        return picked[:length], final[:length]

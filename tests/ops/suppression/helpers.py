"""Detector heads for multi-class NMS."""

import numpy as np

from cuvision import multiclass_nms
from tests.ops.suppression.reference import multiclass_nms as reference
from tests.support.helpers import noise
from tests.support.scenes import any_scene


def head(batch, count, classes, fmt="xyxy", dtypes=("f4", "f4")):
    boxes = any_scene(batch * count, fmt, dtypes[0])
    scores = noise(batch, count, classes, low=0, high=1, dtype=dtypes[1])
    return boxes.reshape(batch, count, boxes.shape[-1]), scores


def by_class(scores):
    """The same scores, laid out as in a YOLO head."""
    return scores.swapaxes(1, 2).copy().swapaxes(1, 2)


def assert_same(result, expected):
    for name, field in vars(expected).items():
        np.testing.assert_array_equal(getattr(result, name), field, name, strict=True)


def check_detections(backend, boxes, scores, threshold=0.5, score_threshold=0.5, **options):
    options["score_threshold"] = score_threshold
    result = backend.call(multiclass_nms, boxes, scores, threshold, **options)
    assert_same(result, reference.multiclass_nms(boxes, scores, threshold, **options))
    return result

"""The fast rule and ProbIoU, in each kind of NMS."""

import numpy as np
import pytest

import cuvision
from tests.emulator import control
from tests.ops.suppression.helpers import assert_same, head
from tests.ops.suppression.reference import multiclass_nms as of_classes
from tests.ops.suppression.reference import nms as reference
from tests.support.helpers import assert_refused, noise
from tests.support.scenes import any_scene, scene

RULES = pytest.mark.parametrize(
    ("fmt", "metric", "method"),
    [
        ("xyxy", "iou", "fast"),
        ("xyxy", "probiou", "greedy"),
        ("cxcywhr", "probiou", "greedy"),
        ("xywhr", "probiou", "fast"),
    ],
)
THRESHOLD = 0.5**0.5


def test_two_boxes_that_only_probiou_takes_for_one(backend):
    arguments = np.float32([[0, 0, 100, 20, 0], [0, 4, 100, 20, 0]]), np.float32([0.9, 0.8]), 0.7
    for metric, expected in [("probiou", [0]), ("iou", [0, 1])]:
        kept = backend.call(cuvision.nms, *arguments, fmt="cxcywhr", metric=metric)
        assert kept.tolist() == expected


def test_under_the_fast_rule_a_dropped_box_still_suppresses(backend):
    arguments = np.float32([[0, 0, 9, 9], [2, 0, 11, 9], [4, 0, 13, 9]]), np.float32([3, 2, 1]), 0.5
    assert backend.call(cuvision.nms, *arguments).tolist() == [0, 2]
    assert backend.call(cuvision.nms, *arguments, method="fast").tolist() == [0]


@RULES
@pytest.mark.parametrize("count", [1, 200, 1300])
@pytest.mark.parametrize("limit", [None, 20])
def test_nms_and_batched_nms(backend, fmt, metric, method, count, limit):
    boxes, scores, labels = any_scene(count, fmt), noise(count), np.arange(count) % 7 // 6
    options = {"fmt": fmt, "metric": metric, "method": method, "max_detections": limit}
    for name, arguments in [("nms", (boxes, scores)), ("batched_nms", (boxes, scores, labels))]:
        result = backend.call(getattr(cuvision, name), *arguments, THRESHOLD, **options)
        expected = getattr(reference, name)(*arguments, THRESHOLD, **options)
        np.testing.assert_array_equal(result, expected)


@RULES
@pytest.mark.parametrize("class_agnostic", [False, True])
@pytest.mark.parametrize("max_per_class", [None, 9])
def test_multiclass_nms(backend, fmt, metric, method, class_agnostic, max_per_class):
    options = {"fmt": fmt, "metric": metric, "method": method, "score_threshold": 0.3}
    options |= {"class_agnostic": class_agnostic, "max_per_class": max_per_class}
    arguments = *head(2, 150, 3, fmt), THRESHOLD
    result = backend.call(cuvision.multiclass_nms, *arguments, **options)
    assert_same(result, of_classes.multiclass_nms(*arguments, **options))


@pytest.mark.parametrize("count", [9, 600])
def test_probiou_at_a_threshold_of_0_keeps_one_proper_box(backend, count):
    boxes = any_scene(count, "cxcywhr") * np.float32([1e4, 1e4, 1, 1, 1])
    boxes[5, 2] = 0
    options = {"fmt": "cxcywhr", "metric": "probiou"}
    assert backend.call(cuvision.nms, boxes, -np.arange(count), 0, **options).tolist() == [0, 5]


def test_the_fast_rule_across_chunks_under_every_schedule(gpu, monkeypatch):
    monkeypatch.setattr("cuvision._ops.suppression.gpu.nms._CHUNK", 512)
    arguments = scene(1200), noise(1200), 0.625
    expected = reference.nms(*arguments, method="fast")
    for schedule in control.schedules():
        with schedule:
            np.testing.assert_array_equal(
                gpu.call(cuvision.nms, *arguments, method="fast"), expected
            )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"metric": "probiou"},
            "metric='probiou' needs a width, a height and an angle.* box_convert",
        ),
        ({"metric": "ioa"}, "metric must be one of 'iou', 'ios', 'probiou', got"),
        ({"method": "matrix"}, "method must be one of 'greedy', 'fast'"),
    ],
)
def test_bad_input(backend, options, message):
    boxes, scores = head(1, 5, 2, "xyxyxyxy")
    shared = {"iou_threshold": 0.5, "fmt": "xyxyxyxy", **options}
    arguments = {"boxes": boxes[0], "scores": scores[0, :, 0], **shared}
    assert_refused(backend, cuvision.nms, arguments, ValueError, message)
    arguments = {"boxes": boxes, "scores": scores, "score_threshold": 0, **shared}
    assert_refused(backend, cuvision.multiclass_nms, arguments, ValueError, message)

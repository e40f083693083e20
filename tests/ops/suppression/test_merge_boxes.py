import pickle

import numpy as np
import pytest

from cuvision import autocast, merge_boxes
from tests.emulator import control
from tests.ops.suppression.reference import merge_boxes as reference
from tests.support.helpers import FLOATS, INF, NAN, VIEWS, assert_close, assert_refused, noise
from tests.support.scenes import scene

METHODS = pytest.mark.parametrize("method", ["union", "weighted"])


def check(backend, boxes, scores, threshold=0.5**0.5, **options):
    result = backend.call(merge_boxes, boxes, scores, threshold, **options)
    expected = reference.merge_boxes(boxes, scores, threshold, **options)
    for name in ("scores", "indices", "groups"):
        np.testing.assert_array_equal(getattr(result, name), getattr(expected, name), strict=True)
    if options["method"] == "union":
        np.testing.assert_array_equal(result.boxes, expected.boxes.astype(boxes.dtype), strict=True)
    else:
        assert_close(
            result.boxes, expected.boxes, "f4" if boxes.dtype.kind in "iu" else boxes.dtype
        )
    return result


@METHODS
@pytest.mark.parametrize("dtype", [*FLOATS, np.uint8, np.int64], ids=str)
def test_dtypes(backend, method, dtype):
    check(backend, scene(200, dtype), noise(200, low=0, high=99).astype(dtype), method=method)


@METHODS
@pytest.mark.parametrize("metric", ["iou", "ios", "probiou"])
@pytest.mark.parametrize(("count", "classes"), [(0, 1), (1, 1), (300, 3), (1500, 1), (1500, 9)])
def test_counts_and_classes(backend, method, metric, count, classes):
    labels = None if classes == 1 else np.maximum(np.arange(count) % 30 - 30 + classes, 0)
    check(backend, scene(count), noise(count, low=0), method=method, metric=metric, idxs=labels)


def test_an_object_that_four_tiles_cut_is_joined(backend):
    parts = np.float32([[0, 0, 60, 60], [40, 0, 80, 60], [0, 40, 60, 70], [40, 40, 80, 70]])
    merged = check(backend, parts, np.float32([4, 3, 2, 1]), 0.3, method="union", metric="ios")
    assert (merged.boxes.tolist(), merged.groups.tolist()) == ([[0, 0, 80, 70]], [0] * 4)


def test_a_box_joins_the_best_kept_box_and_not_the_nearest(backend):
    boxes = np.float32([[0, 0, 10, 10], [8, 0, 18, 10], [6, 0, 16, 10]])
    merged = check(backend, boxes, np.float32([3, 2, 1]), 0.2, method="weighted")
    assert (merged.boxes[0].tolist(), merged.groups.tolist()) == ([1.5, 0, 11.5, 10], [0, 1, 0])


@METHODS
@pytest.mark.parametrize("threshold", [0, 1])
def test_improper_boxes_stay_on_their_own_and_as_they_are(backend, method, threshold):
    boxes = np.float32([[0, 0, 0, 0], [9, 9, 2, 2], [NAN, 0, 9, 9], [0, 0, 9, 9], [0, 0, 9, 9]])
    merged = check(backend, boxes, np.float32([5, 4, 3, 2, 1]), threshold, method=method)
    np.testing.assert_array_equal(merged.boxes, boxes[: 4 + threshold])


def test_a_group_with_no_weight_keeps_its_best_box(backend):
    boxes = np.float32([[0, 0, 9, 9], [1, 1, 9, 9]])
    assert check(backend, boxes, np.zeros(2), method="weighted").boxes.tolist() == [[0, 0, 9, 9]]


@pytest.mark.parametrize("score", [-0.1, NAN, INF])
@pytest.mark.parametrize("place", [0, 299])
def test_a_score_that_cannot_be_a_weight_is_refused(backend, score, place):
    arguments = {"boxes": scene(300), "scores": noise(300, low=0), "iou_threshold": 0.5}
    arguments["scores"][place] = score
    message = "scores has a score that is negative or not finite.* sigmoid"
    assert_refused(backend, merge_boxes, arguments | {"method": "weighted"}, ValueError, message)
    check(backend, *arguments.values(), method="union")


@pytest.mark.parametrize("view", VIEWS)
def test_views(backend, view):
    check(backend, VIEWS[view](scene(70)), VIEWS[view](noise(70, low=0)), method="weighted")


def test_a_mean_has_the_same_bits_in_every_order(gpu):
    arguments, results = (scene(600) + noise(600, 4), noise(600, low=0), 0.1), set()
    for schedule in control.schedules():
        with schedule:
            results.add(gpu.call(merge_boxes, *arguments, method="weighted").boxes.tobytes())
    assert len(results) == 1


def test_autocast_gives_float32_and_the_record_pickles(backend):
    with autocast():
        merged = backend.call(
            merge_boxes, scene(9, "f2"), noise(9, dtype="f2"), 0.5, method="union"
        )
    copy = pickle.loads(pickle.dumps(merged))
    assert (copy.boxes.dtype, copy.scores.dtype) == (np.float32, np.float32)
    np.testing.assert_array_equal(copy.groups, merged.groups)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"boxes": noise(5, 5)}, r"boxes must be \[N, 4\], got \(5, 5\)"),
        ({"idxs": np.arange(4)}, r"idxs must be \[5\], one for each box"),
        ({"method": "greedy"}, "method must be one of 'union', 'weighted'"),
    ],
)
def test_bad_input(backend, changes, message):
    arguments = {"boxes": scene(5), "scores": noise(5), "iou_threshold": 0.5, "method": "union"}
    assert_refused(backend, merge_boxes, arguments | changes, ValueError, message)

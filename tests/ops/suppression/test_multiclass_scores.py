"""In `multiclass_nms`: the objectness, a threshold for each class, and no suppression."""

import numpy as np
import pytest

from cuvision import multiclass_nms
from tests.ops.suppression.helpers import assert_same, by_class, check_detections, head
from tests.ops.suppression.reference import multiclass_nms as reference
from tests.support.helpers import FLOATS, INF, NAN, assert_refused, noise

LAYOUTS = pytest.mark.parametrize("layout", [np.asarray, by_class], ids=["by-box", "by-class"])
LABELLINGS = pytest.mark.parametrize("multi_label", [True, False])


def labels_kept(backend, scores, threshold, **options):
    """Of one box."""
    arguments = np.float32([[[0, 0, 1, 1]]]), np.float32([[scores]]), 0.5
    found = check_detections(backend, *arguments, threshold, **options)
    return found.labels[0, : found.counts[0]].tolist()


@LAYOUTS
@LABELLINGS
@pytest.mark.parametrize(
    "threshold", [0.3, None, noise(37, low=0, high=0.9)], ids=["one", "none", "each"]
)
def test_a_yolov5_head(backend, layout, multi_label, threshold):
    rows = layout(np.concatenate(head(2, 130, 38), axis=2))
    options = {"objectness": rows[..., 4], "multi_label": multi_label}
    check_detections(backend, rows[..., :4], rows[..., 5:], 0.5, threshold, **options)


@pytest.mark.parametrize(
    "dtypes", [*zip(FLOATS, FLOATS, strict=True), ("f2", "f4"), ("f4", "f8"), ("u1", "f2")], ids=str
)
def test_a_product_is_at_least_float32(backend, dtypes):
    boxes, scores = head(2, 40, 3)
    scores, objectness = (scores * 3).astype(dtypes[0]), noise(2, 40, low=0, dtype=dtypes[1])
    found = check_detections(backend, boxes, scores, objectness=objectness)
    assert found.scores.dtype == ("f8" if np.float64 in map(np.dtype, dtypes) else "f4")


@LABELLINGS
def test_the_objectness_must_pass_the_threshold_too(backend, multi_label):
    options = {"multi_label": multi_label, "objectness": np.float32([[0.25]])}
    assert labels_kept(backend, [3, 0], 0.25, **options) == []
    assert labels_kept(backend, [3, 0], np.float32([0.25, 0]), **options) == []
    assert labels_kept(backend, [3, 0], np.float32([0.24, 9]), **options) == [0]


@LABELLINGS
def test_special_objectness(backend, multi_label):
    boxes, scores = head(1, 8, 2)
    scores[0, 1, 0] = 0
    objectness = np.float32([[NAN, INF, -INF, 0, -1, 1, 1e-20, 2]])
    for threshold in (None, 0, -0.5):
        options = {"objectness": objectness, "multi_label": multi_label}
        check_detections(backend, boxes, scores, 1, threshold, **options)


@LAYOUTS
@LABELLINGS
@pytest.mark.parametrize("classes", [1, 3, 45])
def test_a_threshold_for_each_class(backend, layout, multi_label, classes):
    boxes, scores = head(2, 90, classes)
    thresholds = np.resize([0.9, 0.2, INF, -INF, float(scores[0, 0, -1])], classes)
    options = {"score_threshold": thresholds, "multi_label": multi_label, "max_detections": 500}
    expected = reference.multiclass_nms(boxes, scores, 0.5, **options)
    arrays = backend.put([boxes, layout(scores)])
    for given in (thresholds, thresholds.tolist(), backend.put(thresholds)):
        found = multiclass_nms(*arrays, 0.5, **options | {"score_threshold": given})
        assert_same(found.to_numpy(), expected)


def test_one_threshold_may_be_any_kind_of_number_or_array(backend):
    boxes, scores = head(1, 30, 4)
    expected = reference.multiclass_nms(boxes, scores, 0.5, 0.75)
    for threshold in (np.float32(0.75), np.array(0.75), backend.xp.array(0.75)):
        found = multiclass_nms(*backend.put([boxes, scores]), 0.5, score_threshold=threshold)
        assert_same(found.to_numpy(), expected)


def test_the_best_class_is_chosen_before_it_is_tested(backend):
    thresholds = np.float32([0.9, 0.1])
    assert labels_kept(backend, [0.8, 0.5], thresholds) == [1]
    assert labels_kept(backend, [0.8, 0.5], thresholds, multi_label=False) == []


@LAYOUTS
@pytest.mark.parametrize("limit", [7, 300, 2500])
def test_no_iou_threshold_is_a_top_k(backend, layout, limit):
    boxes, scores = head(2, 300, 11)
    boxes[:] = boxes[0, 0]
    found = backend.call(
        multiclass_nms, boxes, layout(scores), None, score_threshold=None, max_detections=limit
    )
    pairs = np.argsort(-scores.reshape(2, -1), kind="stable")[:, :limit]
    np.testing.assert_array_equal(found.indices * 11 + found.labels, pairs)


def test_a_top_k_with_a_limit_on_each_class(backend):
    boxes, scores = head(1, 1500, 3)
    scores[..., 2] -= 1  # so that class's candidates are the last of many
    found = check_detections(backend, boxes, scores, None, None, max_per_class=4)
    assert np.bincount(found.labels[0, :12]).tolist() == [4, 4, 4]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"score_threshold": (0.1, 0.2)},
            r"score_threshold must be one number, or \[3\] .* give inf",
        ),
        ({"score_threshold": noise(1, 3)}, r"score_threshold must be one number, or \[3\]"),
        ({"score_threshold": (0.1, NAN, 0.2)}, "score_threshold must hold numbers, got nan"),
        ({"objectness": noise(2, 6, 1)}, r"objectness must be \[2, 6\].* objectness\[..., 0\]"),
        ({"objectness": noise(6)}, r"objectness must be \[2, 6\], one for each box"),
    ],
)
def test_bad_input(backend, changes, message):
    boxes, scores = head(2, 6, 3)
    arguments = {"boxes": boxes, "scores": scores, "iou_threshold": 0.5, "score_threshold": 0.5}
    assert_refused(backend, multiclass_nms, arguments | changes, ValueError, message)

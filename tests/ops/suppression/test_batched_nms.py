import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.scenes import clustered_boxes
from cuvision import batched_nms
from tests.ops.suppression.reference import nms as reference
from tests.support.helpers import FLOATS, VIEWS, assert_refused, noise
from tests.support.scenes import ALIGNED, ROTATED, any_scene, scene

NAN = np.nan


def labels_for(count, classes, dtype=np.int64):
    return np.random.default_rng(count).integers(0, classes, count).astype(dtype)


def check(backend, boxes, scores, labels, threshold=0.5, **options):
    result = backend.call(batched_nms, boxes, scores, labels, threshold, **options)
    expected = reference.batched_nms(boxes, scores, labels, threshold, real=np.float32, **options)
    assert (result.dtype, result.tolist()) == (np.int64, expected.tolist())
    return result


@pytest.mark.parametrize(
    ("count", "classes"),
    [(1, 1), (1024, 5), (1025, 5), (1100, 1), (2050, 2), (1100, 9999), (4500, 17)],
)
def test_counts_of_boxes_and_classes(backend, count, classes):
    check(backend, scene(count), noise(count, dtype=np.float16), labels_for(count, classes))


def test_enough_small_and_large_classes_for_threads():
    count = 24_000
    labels = np.where(np.arange(count) % 2, labels_for(count, 3), labels_for(count, 150) + 3)
    boxes, scores = clustered_boxes(count, 30), noise(count)
    expected = [
        members[reference.nms(boxes[members], scores[members], 0.5, real=np.float32)]
        for members in (np.flatnonzero(labels == label) for label in range(153))
    ]
    expected = sorted(np.concatenate(expected).tolist(), key=lambda index: (-scores[index], index))
    assert batched_nms(boxes, scores, labels, 0.5).tolist() == expected


@pytest.mark.parametrize("dtype", [*FLOATS, bool, np.int8, np.uint16, np.int32, np.uint64], ids=str)
def test_label_dtypes(backend, dtype):
    for count in (100, 1100):
        check(backend, scene(count), noise(count), labels_for(count, 7, dtype))


@pytest.mark.parametrize("copies", [1, 600])
@pytest.mark.parametrize(
    "labels",
    [
        np.array([2**62, 2**62 + 1, -(2**63), 0, 2**32]),
        np.array([2**64 - 1, 2**64 - 2, 2**63], np.uint64),
        np.array([2**24, 2**24 + 1], np.int32),
        np.array([0, -(2**63)]),
        np.array([1, 1 + 2**-52, -1, np.inf, NAN]),
        np.array([0.25, 0.5, 1e-45, 0], np.float32),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_equal_boxes_of_different_classes_stay_whatever_the_labels(backend, labels, copies):
    count = len(labels) * copies
    arrays = np.tile(scene(1), (count, 1)), np.zeros(count), np.tile(labels, copies)
    assert backend.call(batched_nms, *arrays, 0.5).tolist() == list(range(len(labels)))


@pytest.mark.parametrize(
    "box",
    [
        np.float32([-100, -100, -1, -1]),
        np.float32([-1e9, -1e9, 1e9, 1e9]),
        np.float32([1e-6, 1e-6, 2e-6, 2e-6]),
        np.float16([60000, 60000, 65000, 65000]),
        np.uint8([200, 200, 255, 255]),
    ],
    ids=str,
)
def test_equal_boxes_of_different_classes_stay_whatever_the_coordinates(backend, box):
    arrays = np.tile(box, (4, 1)), np.float32([4, 3, 2, 1]), np.array([0, 90_000, 0, 90_000])
    assert backend.call(batched_nms, *arrays, 0.5).tolist() == [0, 1]


def test_the_zeros_are_one_class_and_the_nans_another(backend):
    arrays = np.tile(scene(1), (4, 1)), np.zeros(4), np.float32([0.0, -0.0, NAN, -NAN])
    assert backend.call(batched_nms, *arrays, 0.5).tolist() == [0, 2]


@pytest.mark.parametrize("fmt", ALIGNED[1:] + ROTATED)
def test_formats(backend, fmt):
    check(backend, any_scene(300, fmt), noise(300), labels_for(300, 2), fmt=fmt, metric="ios")


@pytest.mark.parametrize("limit", [0, 5, 260, 10**6])
def test_max_detections_counts_all_classes(backend, limit):
    arrays = scene(4500), noise(4500), labels_for(4500, 6)
    check(backend, *arrays, max_detections=limit)


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("dtype", [np.int64, np.float32])
def test_views(backend, view, dtype):
    check(backend, *map(VIEWS[view], (scene(300), noise(300), labels_for(300, 3, dtype))))


def test_no_boxes(backend):
    assert check(backend, scene(0), noise(0), noise(0)).shape == (0,)


@given(
    rows=st.lists(
        st.tuples(*[st.sampled_from([*range(6), NAN])] * 5, st.integers(0, 2)), max_size=50
    ),
    threshold=st.sampled_from([0, 0.25, 0.5, 1]),
    metric=st.sampled_from(["iou", "ios"]),
)
def test_drawn_tables(backend, rows, threshold, metric):
    table = np.float32(rows).reshape(-1, 6)
    check(backend, table[:, :4], table[:, 4], table[:, 5], threshold, metric=metric)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"idxs": np.arange(5)}, ValueError, r"idxs must be \[6\], .* got \(5,\); filter it as"),
        ({"idxs": noise(6, 1)}, ValueError, r"idxs must be \[6\].*pass idxs.reshape\(-1\)"),
        ({"idxs": ["cat"] * 6}, TypeError, "idxs must hold integers or floats"),
        ({"scores": noise(6) > 0}, TypeError, "scores must hold integers or floats, got bool"),
        ({"idxs": None}, TypeError, "idxs must be an array"),
        ({"boxes": noise(2, 6, 4)}, ValueError, r"boxes must be \[N, 4\].*one image at a time"),
        ({"max_detections": -1}, ValueError, "max_detections must be at least 0, got -1"),
    ],
)
def test_bad_input(backend, change, error, message):
    arguments = {"boxes": scene(6), "scores": noise(6), "idxs": np.arange(6), "iou_threshold": 0.5}
    assert_refused(backend, batched_nms, arguments | change, error, message)

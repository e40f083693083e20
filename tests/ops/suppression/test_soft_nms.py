import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.scenes import clustered_boxes
from cuvision import autocast, soft_nms
from tests.ops.suppression.reference import soft_nms as reference
from tests.support.helpers import FLOATS, VIEWS, assert_refused, noise
from tests.support.scenes import ALIGNED, ROTATED, any_scene, scene

NAN = np.nan
METHODS = ["gaussian", "linear"]


def scores_for(count, dtype=np.float32):
    return noise(count, low=0, high=1, dtype=dtype)


def check(backend, boxes, scores, **options):
    """A score gathers the roundings of some tens of decays, then is rounded to its own type."""
    indices, decayed = backend.call(soft_nms, boxes, scores, **options)
    expected_indices, expected = reference.soft_nms(boxes, scores, **options)
    assert (indices.dtype, decayed.dtype) == (np.int64, scores.dtype)
    assert indices.tolist() == expected_indices.tolist()
    real = np.float64 if boxes.dtype == scores.dtype == np.float64 else np.float32
    tolerance = 64 * np.finfo(real).eps + {2: 2.0**-8}.get(scores.itemsize, 0)
    np.testing.assert_allclose(decayed.astype(np.float64), expected, rtol=tolerance)
    return indices.tolist()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "dtypes", [*zip(FLOATS, FLOATS, strict=True), ("f4", "f8"), ("f8", "f4"), ("i4", "f4")], ids=str
)
def test_dtypes(backend, method, dtypes):
    check(
        backend, scene(60, dtypes[0]), scores_for(60, dtypes[1]), method=method, iou_threshold=0.31
    )


@pytest.mark.parametrize("count", [1, 16, 17, 257, 520, 1100])
@pytest.mark.parametrize("classes", [0, 3])
def test_counts_and_classes(backend, count, classes):
    boxes, scores = clustered_boxes(count, 20).astype(np.float64), scores_for(count, np.float64)
    labels = np.floor(noise(count, low=0, high=classes, seed=1)) if classes else None
    check(backend, boxes, scores, idxs=labels, sigma=0.2, score_threshold=0.1)


@pytest.mark.parametrize("fmt", ALIGNED[1:] + ROTATED)
@pytest.mark.parametrize("method", METHODS)
def test_formats(backend, fmt, method):
    check(backend, any_scene(50, fmt), scores_for(50), fmt=fmt, method=method, iou_threshold=0.31)


def test_right_values(backend):
    boxes = np.float32([[0, 0, 10, 1], [0, 0, 3, 1]])

    def second_score(**options):
        return backend.call(soft_nms, boxes, np.float32([1, 0.5]), **options)[1][1:].tolist()

    assert second_score(iou_threshold=0.9) == pytest.approx([0.5 * np.exp(-0.09 / 0.5)])
    assert second_score(method="linear", iou_threshold=0.3) == [0.5]
    assert second_score(method="linear", iou_threshold=0.29) == pytest.approx([0.35])
    assert second_score(idxs=np.array([2**60, 2**60 + 1])) == [0.5]
    assert second_score(method="linear", score_threshold=0.5) == []
    assert second_score(sigma=1e-60) == []
    assert second_score(sigma=1e-60, score_threshold=-1) == [0]
    assert second_score(sigma=np.inf) == [0.5]


def test_ties_go_to_the_lower_index_and_nan_is_never_picked(backend):
    boxes = np.float32([[3 * index, 0, 3 * index + 1, 1] for index in range(600)])[::-1]
    scores = np.float32([0.5, NAN, np.inf, 0.5, 0, -np.inf] * 100)
    assert len(check(backend, boxes, scores)) == 300


@pytest.mark.parametrize("place", [0, 511, 1199])
@pytest.mark.parametrize("dtype", ["f4", "i8"])
def test_a_negative_score_that_would_rise_as_it_decayed_is_refused(backend, place, dtype):
    scores = np.ones(1200, dtype)
    scores[place] = -3
    arguments = {"boxes": scene(1200), "scores": scores, "score_threshold": -4}
    assert_refused(backend, soft_nms, arguments, ValueError, "scores has a negative.*probabilities")


def test_negative_scores_that_are_out_of_play_are_dropped(backend):
    scores = np.float32([0.5, -3, -np.inf, -0.0, 0.25])
    assert sorted(check(backend, scene(5), scores, score_threshold=-3)) == [0, 3, 4]


def test_improper_boxes_lower_nothing(backend):
    boxes = np.float32([[5, 5, 5, 5], [9, 9, 0, 0], [NAN, 0, 9, 9], [0, 0, 9, 9]] * 5)
    assert len(check(backend, boxes, scores_for(20), method="linear")) == 16


def test_integer_scores_and_autocast_give_float32(backend):
    boxes = np.float32([[0, 0, 4, 1], [0, 0, 2, 1]])
    _, decayed = backend.call(soft_nms, boxes, np.uint8([9, 5]), method="linear")
    assert (decayed.dtype, decayed.tolist()) == (np.float32, [9, 2.5])
    with autocast():
        _, decayed = backend.call(soft_nms, boxes, np.float16([9, 5]))
    assert (decayed.dtype, decayed[1]) == (np.float32, pytest.approx(5 * np.exp(-0.5)))


@pytest.mark.parametrize("view", VIEWS)
def test_views(backend, view):
    boxes, scores, labels = map(VIEWS[view], (scene(40), scores_for(40), np.arange(40) % 2))
    check(backend, boxes, scores, idxs=labels)


def test_no_boxes_and_none_that_pass(backend):
    assert check(backend, scene(0), scores_for(0)) == []
    assert check(backend, scene(9), scores_for(9), score_threshold=1) == []


@given(count=st.integers(0, 40), method=st.sampled_from(METHODS), seed=st.integers(0, 999))
def test_drawn_scenes(backend, count, method, seed):
    arrays = scene(count, np.float64, seed), noise(count, dtype=np.float64, seed=seed)
    check(backend, *arrays, method=method, score_threshold=0)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"method": "hard"}, ValueError, "method must be one of 'gaussian', 'linear', got 'hard'"),
        ({"sigma": 0}, ValueError, "sigma must be above 0"),
        ({"sigma": NAN}, ValueError, "sigma must be above 0"),
        ({"iou_threshold": 2}, ValueError, "iou_threshold must be between 0 and 1"),
        ({"score_threshold": NAN}, ValueError, "score_threshold must be a number"),
        ({"idxs": np.arange(5)}, ValueError, r"idxs must be \[6\]"),
        ({"fmt": "xywhr"}, ValueError, r"boxes must be \[N, 5\]"),
    ],
)
def test_bad_input(backend, change, error, message):
    arguments = {"boxes": scene(6), "scores": noise(6)} | change
    assert_refused(backend, soft_nms, arguments, error, message)

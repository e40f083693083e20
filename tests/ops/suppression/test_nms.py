import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.scenes import clustered_boxes
from cuvision import nms
from tests.ops.suppression.reference import nms as reference
from tests.support import onnx_runtime
from tests.support.helpers import FLOATS, VIEWS, assert_refused, noise
from tests.support.scenes import ROTATED, rotated_scene, scene

NAN, INF = np.nan, np.inf


def check(backend, boxes, scores, threshold, real=np.float64, **options):
    result = backend.call(nms, boxes, scores, threshold, **options)
    assert result.dtype == np.int64
    assert result.tolist() == reference.nms(boxes, scores, threshold, real=real, **options).tolist()
    return result.tolist()


def kept(backend, boxes, scores, threshold=0.5, dtype=np.float32, **options):
    arrays = np.array(boxes, dtype), np.array(scores, dtype)
    return backend.call(nms, *arrays, threshold, **options).tolist()


@pytest.mark.parametrize(
    "dtype", [*FLOATS, np.uint8, np.int16, np.int32, np.int64, np.longdouble], ids=str
)
@pytest.mark.parametrize(("count", "metric"), [(300, "iou"), (300, "ios"), (1100, "iou")])
def test_box_dtypes(backend, dtype, count, metric):
    if dtype is np.longdouble and backend.is_gpu:
        dtype = np.uint64  # CuPy has no long double
    assert (
        5 < len(check(backend, scene(count, dtype), noise(count), 0.5, metric=metric)) < 0.8 * count
    )


@pytest.mark.parametrize(
    "dtype", [*FLOATS, np.int8, np.uint16, np.int32, np.int64, np.uint64], ids=str
)
def test_score_dtypes(backend, dtype):
    low = 0 if np.dtype(dtype).kind == "u" else -100
    check(backend, scene(300), noise(300, low=low, high=100).astype(dtype), 0.5)


@pytest.mark.parametrize(
    "scores",
    [
        np.array([1, 1 + 2**-50, 1 + 2**-51]),
        np.array([2**30, 2**30 + 2, 2**30 + 1], np.int32),
        np.array([-(2**63), 2**63 - 1, 2**63 - 2], np.int64),
        np.array([1, 2**64 - 1, 2**64 - 2], np.uint64),
        np.array([0, 3e-45, 1e-45], np.float32),
        np.array([-3e-45, 0, -1e-45], np.float32),
    ],
    ids=lambda scores: str(scores.dtype),
)
def test_scores_rank_at_their_own_precision(backend, scores):
    assert backend.call(nms, scene(3), scores, 1.0).tolist() == [1, 2, 0]


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_nan_ranks_first_and_ties_go_to_the_lower_index(backend, dtype):
    scores = [-0.0, 0.0, -0.0, INF, NAN, -INF, -NAN, 1, 1]
    assert kept(backend, scene(9), scores, 1.0, dtype) == [4, 6, 3, 7, 8, 0, 1, 2, 5]


@pytest.mark.parametrize("fmt", ["xyxy", "xywh", "cxcywh"])
def test_formats(backend, fmt):
    boxes = scene(200)
    start, size = boxes[:, :2], boxes[:, 2:] - boxes[:, :2]
    given = {
        "xyxy": boxes,
        "xywh": np.hstack([start, size]),
        "cxcywh": np.hstack([start + size / 2, size]),
    }
    assert check(backend, given[fmt], noise(200), 0.5, fmt=fmt) == check(
        backend, boxes, noise(200), 0.5
    )


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_overlap_exactly_at_the_threshold_is_kept(backend, dtype):
    boxes = [[0, 0, 10, 1], [0, 0, 3, 1]]
    assert kept(backend, boxes, [2, 1], 0.3, dtype) == [0, 1]
    assert kept(backend, boxes, [2, 1], 0.2999, dtype) == [0]


def test_thresholds_of_zero_and_one(backend):
    boxes = [[0, 0, 4, 4], [4, 0, 8, 4], [3.99, 3.99, 9, 9], [0, 0, 4, 4]]
    assert kept(backend, boxes, [4, 3, 2, 1], 0) == [0, 1]
    assert kept(backend, boxes, [4, 3, 2, 1], 1) == [0, 1, 2, 3]


def test_half_boxes_are_measured_in_float32(backend):
    assert kept(backend, [[0, 0, 4000, 4000], [0, 0, 4000, 3900]], [2, 1], dtype=np.float16) == [0]


def test_float64_boxes_are_measured_in_float64(backend):
    boxes = 1e9 + np.array([[0, 0, 10, 10], [1, 1, 11, 11], [8, 8, 18, 18]])
    assert kept(backend, boxes, [3, 2, 1], dtype=np.float64) == [0, 2]


@pytest.mark.parametrize("spare", [0, 1100])
@pytest.mark.parametrize("metric", ["iou", "ios"])
@pytest.mark.parametrize(
    "odd",
    [
        [5, 5, 5, 5],
        [0, 5, 10, 5],
        [10, 10, 0, 0],
        [10, 0, 0, 10],
        [NAN, 0, 10, 10],
        [0, 0, 10, NAN],
    ],
)
def test_improper_boxes_are_kept_and_suppress_nothing(backend, odd, metric, spare):
    boxes = [odd, [0, 0, 10, 10], odd, *[[0, 0, 10, 10]] * (1 + spare)]
    assert kept(backend, boxes, -np.arange(len(boxes)), 0, metric=metric) == [0, 1, 2]


@pytest.mark.parametrize(
    "count", [1, 15, 16, 17, 33, 41, 128, 129, 256, 257, 512, 513, 1024, 1025, 2049, 4097]
)
def test_counts_around_the_tile_sizes(backend, count):
    check(backend, scene(count), noise(count), 0.75)


def test_many_chunks_with_tied_scores(backend):
    boxes, scores = clustered_boxes(8500, 400), noise(8500, dtype=np.float16)
    check(backend, boxes, scores, 0.7, np.float32)


def test_a_chain_in_which_each_box_overlaps_only_the_next(backend):
    left = 2 * np.arange(700, dtype=np.float32)
    boxes = np.stack([left, 0 * left, left + 3, 0 * left + 1], axis=1)
    assert check(backend, boxes, -left, 0.1) == list(range(0, 700, 2))


def _sized(width, height):
    corners = noise(len(width), 2, low=-1000, high=1000)
    return np.hstack([corners, corners + np.stack([width, height], axis=1)])


def _with_rows(boxes, *rows):
    boxes[: len(rows)] = rows
    return boxes


_LENGTHS = np.exp(noise(2000, low=np.log(2), high=np.log(2000)))
UNKIND_SCENES = {
    "equal": np.tile(np.float32([1, 2, 30, 40]), (2000, 1)),
    "concentric": np.stack([-_LENGTHS, -_LENGTHS, _LENGTHS, _LENGTHS], axis=1),
    "mixed-sizes": _sized(_LENGTHS, _LENGTHS),
    "thin": _sized(_LENGTHS, 4000 / _LENGTHS),
    "outlier": _with_rows(clustered_boxes(2000, 200), [1e9, 1e9, 2e9, 2e9]),
    "non-finite": _with_rows(
        clustered_boxes(2000, 200),
        [NAN] * 4,
        [0, 0, INF, INF],
        [-INF, 0, 9, 9],
        [-3e38, -3e38, 3e38, 3e38],
    ),
}


@pytest.mark.parametrize("name", UNKIND_SCENES)
@pytest.mark.parametrize(
    ("metric", "threshold"), [("iou", 0), ("iou", 0.5), ("iou", 0.99), ("ios", 0.6)]
)
def test_scenes_that_are_unkind_to_an_index(backend, name, metric, threshold):
    check(backend, UNKIND_SCENES[name], noise(2000), threshold, np.float32, metric=metric)


@pytest.mark.parametrize("limit", [0, 1, 7, 60, 257, 10**30])
def test_max_detections_cuts_and_never_pads(backend, limit):
    boxes, scores = scene(4500), noise(4500)
    # The best 4,200 boxes are all alike, so the survivors lie far down the ranking.
    boxes[np.argsort(-scores)[:4200]] = boxes[0]
    result = backend.call(nms, boxes, scores, 0.5, max_detections=limit)
    assert result.tolist() == reference.nms(boxes, scores, 0.5).tolist()[:limit]


@pytest.mark.parametrize("view", VIEWS)
def test_views(backend, view):
    check(backend, VIEWS[view](scene(100)), VIEWS[view](noise(100)), 0.5)


def test_columns_of_one_array(backend):
    detections = np.hstack([scene(100), noise(100, 2)])
    check(backend, detections[:, :4], detections[:, 4], 0.5)


@pytest.mark.parametrize("shape", [(0, 4), (0,)])
def test_no_boxes(backend, shape):
    result = backend.call(nms, np.zeros(shape, np.float32), np.zeros(0, np.float32), 0.5)
    assert (result.shape, result.dtype) == ((0,), np.int64)


@pytest.mark.parametrize("limit", [20, 128, 300])
def test_a_limit_that_the_top_of_the_ranking_meets(backend, limit):
    check(backend, clustered_boxes(5000, 2000), noise(5000), 0.5, np.float32, max_detections=limit)


@pytest.mark.parametrize("fmt", ROTATED)
@pytest.mark.parametrize(("count", "metric"), [(100, "ios"), (300, "iou"), (1100, "iou")])
def test_rotated(backend, fmt, count, metric):
    boxes = rotated_scene(count, fmt)
    assert 5 < len(check(backend, boxes, noise(count), 0.4, fmt=fmt, metric=metric)) < 0.9 * count


@pytest.mark.parametrize("dtype", [*FLOATS, np.int32], ids=str)
def test_rotated_dtypes(backend, dtype):
    check(backend, rotated_scene(100, "cxcywhr").astype(dtype), noise(100), 0.4, fmt="cxcywhr")


@pytest.mark.parametrize("spare", [0, 1100])
def test_rotated_boxes_finer_than_their_coordinates_and_improper_ones(backend, spare):
    fine, proper = [1e6, -1e6, 1e-3, 2e-3, 30], [0, 0, 9, 9, 30]
    odd = [[0, 0, 0, 9, 30], [0, 0, -9, -9, 30], [0, 0, 9, 9, NAN], [0, 0, INF, 9, 0]]
    boxes = [*odd, proper, fine, *odd, proper, fine, *[proper] * spare]
    result = kept(backend, boxes, -np.arange(len(boxes)), 0, fmt="cxcywhr")
    assert result == list(range(10))


def test_agrees_with_onnx_runtime(backend):
    boxes, scores = clustered_boxes(1000, 100), noise(1000, low=0.1)
    limits = np.array([1000]), np.float32([0.7])
    expected = onnx_runtime.run(
        "NonMaxSuppression", boxes[None], scores[None, None], *limits, result=np.int64
    )
    assert backend.call(nms, boxes, scores, 0.7).tolist() == expected[:, 2].tolist()


COORDINATES = st.one_of(st.integers(-4, 12), st.sampled_from([NAN, INF, -INF, 1e30, 0.1]))


@given(
    rows=st.lists(st.tuples(*[COORDINATES] * 5), max_size=70),
    threshold=st.sampled_from([0, 0.1, 0.25, 1 / 3, 0.5, 1]),
    fmt=st.sampled_from(["xyxy", "xywh", "cxcywh"]),
    metric=st.sampled_from(["iou", "ios"]),
    real=st.sampled_from([np.float32, np.float64]),
)
def test_drawn_scenes(backend, rows, threshold, fmt, metric, real):
    table = np.array(rows, real).reshape(-1, 5)
    check(backend, table[:, :4], table[:, 4], threshold, real, fmt=fmt, metric=metric)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"boxes": noise(6, 5)}, ValueError, r"boxes must be \[N, 4\].*\(6, 5\).*boxes\[:, :4\]"),
        ({"boxes": noise(1, 6, 4)}, ValueError, r"boxes must be \[N, 4\].*\(1, 6, 4\)"),
        ({"boxes": noise(4)}, ValueError, r"boxes must be \[N, 4\].*\(4,\)"),
        ({"scores": noise(5)}, ValueError, r"scores must be \[6\].*\(5,\)"),
        ({"scores": noise(6, 1)}, ValueError, r"scores must be \[6\].*\(6, 1\)"),
        ({"scores": np.zeros(6, bool)}, TypeError, "scores must hold integers or floats, got bool"),
        ({"boxes": np.zeros((6, 4), np.complex64)}, TypeError, "boxes must hold .* got complex64"),
        ({"boxes": None}, TypeError, "boxes must be an array .* got NoneType"),
        ({"iou_threshold": 1.5}, ValueError, "iou_threshold must be between 0 and 1, got 1.5"),
        ({"iou_threshold": -0.1}, ValueError, "iou_threshold must be between 0 and 1"),
        ({"iou_threshold": NAN}, ValueError, "iou_threshold must be between 0 and 1"),
        ({"iou_threshold": 10**400}, ValueError, "iou_threshold must be between 0 and 1"),
        ({"iou_threshold": "0.5"}, TypeError, "iou_threshold must be a number"),
        ({"fmt": "yxyx"}, ValueError, "fmt must be one of 'xyxy', 'xywh', 'cxcywh', .* got 'yxyx'"),
        ({"fmt": "cxcywhr"}, ValueError, r"boxes must be \[N, 5\] for fmt='cxcywhr'.*'xyxy'"),
        ({"metric": None}, TypeError, "metric must be one of"),
        ({"max_detections": -1}, ValueError, "max_detections must be at least 0, got -1"),
        ({"max_detections": 2.0}, TypeError, "max_detections must be an integer"),
    ],
)
def test_bad_input(backend, change, error, message):
    arguments = {"boxes": scene(6), "scores": noise(6), "iou_threshold": 0.5} | change
    assert_refused(backend, nms, arguments, error, message)

import dataclasses
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.scenes import clustered_boxes
from cuvision import autocast, multiclass_nms, nms
from tests.ops.suppression.helpers import assert_same, by_class, head
from tests.ops.suppression.helpers import check_detections as check
from tests.ops.suppression.reference import multiclass_nms as reference
from tests.support import onnx_runtime
from tests.support.helpers import FLOATS, INF, NAN, VIEWS, assert_refused, noise
from tests.support.scenes import ALIGNED, ROTATED, scene
from tests.support.variants import pairwise

LAYOUTS = pytest.mark.parametrize("layout", [np.asarray, by_class], ids=["by-box", "by-class"])
LABELLINGS = pytest.mark.parametrize("multi_label", [True, False])


@pairwise(
    dtypes=[*zip(FLOATS, FLOATS, strict=True), ("f2", "f8"), ("f8", "f2"), ("i4", "f4")],
    layout=LAYOUTS.args[1],
    multi_label=[True, False],
)
def test_dtypes(backend, dtypes, layout, multi_label):
    boxes, scores = head(2, 70, 9, dtypes=dtypes)
    assert check(backend, boxes, layout(scores), multi_label=multi_label).counts.min() > 10


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.int64])
def test_integer_scores(backend, dtype):
    boxes, scores = head(2, 70, 3)
    check(backend, boxes, (scores * 255).astype(dtype), score_threshold=128)


def test_wide_integers_are_measured_as_in_nms_and_come_back_exact(backend):
    # The first two overlap by exactly 0.7, which float32 would round upwards.
    boxes = np.int64([[[0, 0, 3883, 8590], [0, 0, 3883, 6013], [2**40 + 1, 0, 2**41, 9]]])
    result = check(backend, boxes, np.int64([[[2**63 - 1], [5], [3]]]), 0.7, 0)
    assert result.indices[0, :3].tolist() == nms(boxes[0], [9, 5, 3], 0.7).tolist() == [0, 1, 2]


def test_autocast_gives_float32(backend):
    boxes, scores = head(1, 30, 3, dtypes=("f2", "f2"))
    with autocast():
        result = backend.call(multiclass_nms, boxes, scores, 0.5, score_threshold=0.5)
    assert_same(result, reference.multiclass_nms(boxes.astype("f4"), scores.astype("f4"), 0.5, 0.5))


@pytest.mark.parametrize(
    ("fmt", "dtype"), [*((fmt, "f4") for fmt in ALIGNED[1:] + ROTATED), ("xywhr", "f8")]
)
def test_formats(backend, fmt, dtype):
    boxes, scores = head(1, 200, 3, fmt, (dtype, "f4"))
    check(backend, boxes, scores, 0.6, 0.4, fmt=fmt, max_detections=300)


@pytest.mark.parametrize("class_agnostic", [False, True])
@pytest.mark.parametrize("max_per_class", [None, 0, 1, 7])
@pytest.mark.parametrize("pre_nms_top_k", [None, 0, 40, 10**12])
def test_options_together(backend, class_agnostic, max_per_class, pre_nms_top_k):
    options = {"max_per_class": max_per_class, "pre_nms_top_k": pre_nms_top_k}
    check(backend, *head(2, 150, 5), class_agnostic=class_agnostic, metric="ios", **options)


def test_a_candidate_past_its_classes_cap_suppresses_nothing(backend):
    boxes = np.float32([[[0, 0, 1, 1], [5, 5, 9, 9], [5, 5, 9, 9]]])
    scores = np.float32([[[0.9, 0], [0.8, 0], [0, 0.7]]])
    assert check(backend, boxes, scores, class_agnostic=True).indices[0, :3].tolist() == [0, 1, -1]
    capped = check(backend, boxes, scores, class_agnostic=True, max_per_class=1)
    assert capped.indices[0, :3].tolist() == [0, 2, -1]


@pytest.mark.parametrize("own", [1, 4])
def test_a_box_for_each_class(backend, own):
    check(backend, scene(2 * 50 * own).reshape(2, 50, own, 4), head(2, 50, 4)[1])


@LAYOUTS
@LABELLINGS
def test_nothing_one_box_and_every_box_passing(backend, layout, multi_label):
    boxes, scores = head(3, 600, 9)
    scores[:2] *= 0.5
    scores[1, -1, -1], scores[2] = 0.75, scores[2] + 1
    result = check(backend, boxes, layout(scores), multi_label=multi_label)
    assert result.counts.tolist() == [0, 1, 100]


@LAYOUTS
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_survivors_far_down_the_ranking(backend, layout, dtype):
    boxes, scores = head(1, 2200, 9, dtypes=("f4", dtype))
    boxes[:, 5:], scores[:, :5] = boxes[:, 5:6], scores[:, :5] - 1
    result = check(backend, boxes, layout(scores), 0.9, None)
    assert result.counts.tolist() == [6 * 9]


@LAYOUTS
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("top_k", [None, 2049])
def test_more_ties_than_a_batch_holds_go_by_box_then_class(backend, layout, dtype, top_k):
    boxes = np.repeat(scene(12), 100, axis=0)[None]
    scores = np.full((1, 1200, 9), 0.75, dtype)
    scores[0, -1, 3] = 0.8
    check(backend, boxes, layout(scores), 0.9, pre_nms_top_k=top_k, max_detections=150)


@LAYOUTS
def test_scores_that_rise_all_the_way(backend, layout):
    scores = np.linspace(0, 1, 12_000, dtype=np.float32).reshape(1, 1200, 10)
    check(backend, scene(1200)[None], layout(scores), 0.5, None, pre_nms_top_k=300)


@LAYOUTS
def test_best_classes_of_more_boxes_than_a_tile(backend, layout):
    boxes, scores = head(2, 2100, 40, dtypes=("f4", "f2"))
    check(backend, boxes, layout(scores), 0.9, 0.99, multi_label=False, max_detections=900)


def test_more_detections_than_a_round_holds(backend):
    boxes, scores = clustered_boxes(900, 500)[None], head(1, 900, 2)[1]
    assert check(backend, boxes, scores, 0.5, 0.2, max_detections=1500).counts[0] > 700


@LAYOUTS
@LABELLINGS
@pytest.mark.parametrize("threshold", [None, -INF, -1e-45, -0.0, 0, 1e-45, 0.3, 1e300, INF])
def test_special_scores_and_thresholds(backend, layout, multi_label, threshold):
    values = np.float32([NAN, -NAN, INF, -INF, 0, -0.0, 1e-45, -1e-45, 0.3, 0.7])
    scores = values[np.random.default_rng(0).integers(0, len(values), (1, 50, 9))]
    scores[0, :10] = values[:, None]
    with np.errstate(over="ignore"):
        options = {"multi_label": multi_label, "max_detections": 450}
        check(backend, scene(50)[None], layout(scores), 1, threshold, **options)


@LABELLINGS
@pytest.mark.parametrize("layout", ["[B, 4 + C, N]", "[B, N, 4 + C]"])
def test_views_of_one_head(backend, multi_label, layout):
    rows = np.concatenate(head(2, 101, 37, "cxcywh"), axis=2)
    rows = by_class(rows) if layout.endswith("N]") else rows
    check(backend, rows[..., :4], rows[..., 4:], 0.5, 0.9, fmt="cxcywh", multi_label=multi_label)


@pytest.mark.parametrize("view", VIEWS)
@LABELLINGS
def test_views(backend, view, multi_label):
    check(backend, *map(VIEWS[view], head(2, 40, 19)), multi_label=multi_label)


@pytest.mark.parametrize(
    "shape", [(0, 5, 3), (2, 0, 3), (2, 5, 0), (2, 1, 1), (2, 40, 1), (2, 1, 40)]
)
@pytest.mark.parametrize("limit", [0, 3])
@LABELLINGS
def test_short_axes(backend, shape, limit, multi_label):
    check(backend, *head(*shape), max_detections=limit, multi_label=multi_label)


def test_a_hard_image_among_easy_ones(backend):
    boxes, scores = head(3, 1500, 7)
    boxes[1, :-3], scores[1, -3:] = boxes[1, 0], scores[1, -3:] - 1
    assert check(backend, boxes, scores, 0.9, None).counts.tolist() == [100, 28, 100]


def test_a_batch_large_enough_for_threads(backend):
    check(backend, *head(40, 20, 3), max_detections=10)


def test_agrees_with_onnx_runtime(backend):
    boxes, scores = clustered_boxes(400, 40).reshape(2, 200, 4), head(2, 200, 3)[1]
    limits = np.array([9]), np.float32([0.6]), np.float32([0.3])
    expected = onnx_runtime.run(
        "NonMaxSuppression", boxes, scores.swapaxes(1, 2).copy(), *limits, result=np.int64
    )
    result = backend.call(multiclass_nms, boxes, scores, 0.6, score_threshold=0.3, max_per_class=9)
    found = [
        [image, label, index]
        for image, own in enumerate(result.unpad())
        for label, index in zip(own.labels, own.indices, strict=True)
    ]
    assert sorted(found) == sorted(expected.tolist())


def test_detections_unpad_pickle_and_are_frozen(backend):
    boxes, scores = head(2, 9, 2)
    scores[0] = 0
    result = multiclass_nms(*backend.put([boxes, scores]), 0.5, score_threshold=0.5)
    expected = reference.multiclass_nms(boxes, scores, 0.5, 0.5)
    nothing, some = pickle.loads(pickle.dumps(result)).unpad()
    assert (nothing.boxes.shape, int(nothing.counts)) == ((0, 4), 0)
    assert int(some.counts) == expected.counts[1] > 0
    for name in ("boxes", "scores", "labels", "indices"):
        assert (
            getattr(some, name).tolist() == getattr(expected, name)[1, : int(some.counts)].tolist()
        )
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.boxes = None
    with pytest.raises(ValueError, match="one image's record"):
        some.unpad()


_CAP = st.one_of(st.none(), st.integers(0, 9))


@given(
    shape=st.tuples(st.integers(1, 2), st.integers(0, 40), st.integers(1, 10)),
    options=st.fixed_dictionaries(
        {
            "score_threshold": st.sampled_from([None, 0, 0.5]),
            "max_detections": st.integers(0, 40),
            "max_per_class": _CAP,
            "pre_nms_top_k": _CAP.map(lambda cap: cap and 9 * cap),
            "multi_label": st.booleans(),
            "class_agnostic": st.booleans(),
        }
    ),
    layout=st.sampled_from([np.asarray, by_class]),
    threshold=st.sampled_from([0, 0.25, 0.5, 1]),
)
def test_drawn_heads(backend, shape, options, layout, threshold):
    boxes, scores = head(*shape)
    boxes[:, ::7, 2], boxes[:, 3::11, 1] = 0, NAN
    scores = np.where(scores < 0.1, np.float32(NAN), np.round(scores * 4) / 4)
    result = backend.call(multiclass_nms, boxes, layout(scores), threshold, **options)
    assert_same(result, reference.multiclass_nms(boxes, scores, threshold, **options))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (
            {"scores": noise(6, 3)},
            ValueError,
            r"scores must be \[B, N, C\], got \(6, 3\); pass scores\[None\].*scores\[..., None\]",
        ),
        ({"boxes": noise(6, 4)}, ValueError, r"boxes must be \[B, N, K\].*pass boxes\[None\]"),
        ({"boxes": noise(2, 4, 6)}, ValueError, r"boxes must be \[B, N, 4\].*swapaxes"),
        ({"boxes": noise(2, 6, 5)}, ValueError, r"boxes must be \[B, N, 4\].*5 are 'cxcywhr'"),
        ({"boxes": noise(2, 6, 2, 4)}, ValueError, r"scores must be \[2, 6, 2\] for boxes"),
        ({"scores": noise(2, 3, 6)}, ValueError, r"scores must be \[2, 6, C\].*swapaxes\(1, 2\)"),
        ({"scores": noise(1, 6, 3)}, ValueError, r"scores must be \[2, 6, C\]"),
        ({"max_detections": -1}, ValueError, "max_detections must be at least 0, got -1"),
        ({"max_detections": None}, TypeError, "max_detections must be an integer"),
        ({"max_per_class": -1}, ValueError, "max_per_class must be at least 0"),
        ({"pre_nms_top_k": 1.5}, TypeError, "pre_nms_top_k must be an integer"),
        ({"score_threshold": NAN}, ValueError, "score_threshold must be a number"),
        ({"iou_threshold": 45}, ValueError, "iou_threshold must be between 0 and 1"),
        ({"multi_label": None}, TypeError, "multi_label must be True or False"),
        ({"fmt": "yolo"}, ValueError, "fmt must be one of"),
        (
            {"scores": np.broadcast_to(np.float32(0), (2, 6, 2**29))},
            ValueError,
            r"an image must have fewer than 2\*\*31 scores",
        ),
    ],
)
def test_bad_input(backend, change, error, message):
    boxes, scores = head(2, 6, 3)
    arguments = {"boxes": boxes, "scores": scores, "iou_threshold": 0.5, "score_threshold": 0.5}
    assert_refused(backend, multiclass_nms, arguments | change, error, message)

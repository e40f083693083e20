"""The CPU's tree skips only what cannot match: it keeps what a matrix of all the overlaps keeps."""

import numpy as np
import pytest

import cuvision
from cuvision._ops.boxes.cpu.gaussians import GAUSSIAN_FIELDS
from cuvision._ops.boxes.formats import PROBIOU
from cuvision._ops.suppression.cpu.tree_search import search_for
from tests.ops.suppression.reference.nms import batched_nms
from tests.ops.suppression.reference.soft_nms import soft_nms
from tests.support.helpers import noise
from tests.support.scenes import scene

COUNT = 2500
RANDOM = np.random.default_rng(0)
STEPS = np.arange(COUNT)[:, None]
SCENES = {
    "crowd": RANDOM.uniform([0, 0, 5, 5, -180], [150, 150, 90, 90, 180], (COUNT, 5)),
    "all sizes": np.hstack(
        [RANDOM.uniform(0, 300, (COUNT, 2)), 2 ** RANDOM.uniform(0, 8, (COUNT, 2)), STEPS % 3 * 20]
    ),
    "thin diagonals": STEPS * [0.3, 0.3, 0, 0, 0]
    + RANDOM.uniform([0, 0, 800, 1, 44.99], [1, 1, 900, 4, 45.01], (COUNT, 5)),
    "far away": RANDOM.uniform([4e6, 4e6, 1, 1, 0], [4e6 + 60, 4e6 + 60, 5, 5, 90], (COUNT, 5)),
}


def kept_by_the_matrix(overlaps, threshold, method):
    is_above = np.triu(overlaps > np.float32(threshold), 1)
    is_kept = np.ones(len(overlaps), bool)
    for index, row in enumerate(is_above):
        if is_kept[index] or method == "fast":
            is_kept &= ~row
    return np.flatnonzero(is_kept)


@pytest.mark.parametrize("name", SCENES)
@pytest.mark.parametrize(
    ("fmt", "metric"),
    [
        *[(fmt, metric) for fmt in ("cxcywh", "xywhr", "xyxyxyxy") for metric in ("iou", "ios")],
        ("cxcywhr", "probiou"),
    ],
)
def test_nothing_is_missed(name, fmt, metric):
    boxes = SCENES[name]
    boxes = boxes[:, :4] if fmt == "cxcywh" else cuvision.box_convert(boxes, "cxcywhr", fmt)
    if fmt == "xyxyxyxy":  # some become triangles, which are the least symmetric
        boxes[::2, 6:] = boxes[::2, :2]
    boxes = boxes[np.random.default_rng(1).permutation(COUNT)].astype(np.float32)
    overlaps = cuvision.box_iou(boxes, boxes, fmt, metric=metric)
    for threshold in (0, 0.02, 0.2, 0.5, 0.7, 0.93):
        for method in ("greedy", "fast"):
            options = {"fmt": fmt, "metric": metric, "method": method}
            result = cuvision.nms(boxes, -STEPS[:, 0], threshold, **options)
            np.testing.assert_array_equal(result, kept_by_the_matrix(overlaps, threshold, method))


@pytest.mark.parametrize("labels", [np.zeros(COUNT), STEPS[:, 0] ** 0.3 // 1], ids=["one", "many"])
def test_kernels_that_pause_for_ctrl_c_go_on_where_they_left_off(monkeypatch, labels):
    monkeypatch.setattr("cuvision._ops.suppression.cpu.tree_search.NODES_PER_CALL", 40)
    boxes, scores = scene(COUNT, "f8"), noise(COUNT, dtype="f8", low=0.5)
    arguments = boxes, scores, labels, 0.7
    np.testing.assert_array_equal(cuvision.batched_nms(*arguments), batched_nms(*arguments))
    indices, decayed = cuvision.soft_nms(boxes, scores, idxs=labels, sigma=9)
    expected = soft_nms(boxes, scores, labels, sigma=9)
    np.testing.assert_array_equal(indices, expected[0])
    np.testing.assert_allclose(decayed, expected[1], 1e-10)


def test_soft_nms_interleaves_its_classes_by_score_and_then_by_index(backend):
    boxes, scores, labels = scene(700), np.round(noise(700, low=0.1), 1), np.arange(700) * 7 % 120
    options = {"idxs": labels, "method": "linear", "iou_threshold": 0.99}
    result = backend.call(cuvision.soft_nms, boxes, scores, **options)
    np.testing.assert_array_equal(result[0], soft_nms(boxes, scores, **options)[0])


@pytest.mark.parametrize("threshold", [0.01, 0.3, 0.7, 0.99])
def test_probious_reach_holds_every_match_and_little_more(threshold):
    """Boxes of one height, side by side, are the pairs that come nearest to the bound."""
    reach = search_for(GAUSSIAN_FIELDS, PROBIOU, threshold).reach
    others = np.zeros((2, 4001, 5))
    others[..., 0], others[..., 3] = [[reach], [0.9 * reach]], 2
    others[..., 2] = 2 * np.geomspace(1, 1e4, 4001)
    beyond, within = cuvision.box_iou(
        others, np.float64([[0, 0, 2, 2, 0]]), "cxcywhr", metric="probiou"
    ).max((1, 2))
    assert beyond < threshold < within

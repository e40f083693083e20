"""`multiclass_nms` with so many detections that the CPU turns to its tree, and a GPU to sweeps."""

import numpy as np
import pytest

import cuvision
from benchmarks.scenes import scattered_boxes
from tests.emulator import control
from tests.ops.suppression.helpers import assert_same, check_detections, head
from tests.ops.suppression.reference.multiclass_nms import multiclass_nms
from tests.support.helpers import noise

OPTIONS = [
    {},
    {"max_detections": 1500},
    {"multi_label": False},
    {"class_agnostic": True},
    {"max_per_class": 700},
    {"max_per_class": 600, "class_agnostic": True},
    {"pre_nms_top_k": 4500},
    {"method": "fast"},
    {"method": "fast", "max_per_class": 400, "class_agnostic": True},
    {"objectness": noise(2, 3600, low=0.5)},
]


@pytest.fixture
def early_sweeps(backend, monkeypatch):
    if backend.is_gpu:
        monkeypatch.setattr("cuvision._ops.suppression.gpu.multiclass_nms._KEPT_PER_LAUNCH", 500)


@pytest.mark.usefixtures("early_sweeps")
@pytest.mark.parametrize("options", OPTIONS, ids=lambda options: "-".join(options))
def test_a_crowded_image_beside_a_quiet_one(backend, options):
    boxes, scores = np.round([scattered_boxes(3600)] * 2), noise(2, 3600, 2, low=0)
    scores[0, 9:] = 0
    scores[..., 1] **= 2
    found = check_detections(
        backend, boxes, scores, 0.6, 0.02, **{"max_detections": 4000} | options
    )
    assert found.counts[0] < 20 < 700 < found.counts[1]


def test_a_box_for_each_class_in_halves(backend):
    boxes = np.round(scattered_boxes(3000) / 4).reshape(1, 1000, 3, 4).astype("f2")
    check_detections(backend, boxes, noise(1, 1000, 3, dtype="f2"), 0.7, None, max_detections=3000)


def test_a_crowd_that_needs_more_candidates_than_were_first_found():
    boxes = np.float32(np.arange(30_000)[:, None] // 20 * 9 + [0, 0, 5, 5])[None]
    scores = -np.arange(30_000.0).reshape(1, -1, 1)
    found = cuvision.multiclass_nms(boxes, scores, 0.5, score_threshold=None, max_detections=1400)
    np.testing.assert_array_equal(found.indices[0], np.arange(1400) * 20)


@pytest.mark.parametrize("method", ["greedy", "fast"])
def test_sweeps_under_every_schedule(gpu, monkeypatch, method):
    monkeypatch.setattr("cuvision._ops.suppression.gpu.multiclass_nms._KEPT_PER_LAUNCH", 100)
    monkeypatch.setattr("cuvision._ops.suppression.gpu.multiclass_nms._SWEEP_BLOCKS", 3)
    arguments = *head(1, 1100, 2, dtypes=("f4", "f8")), 0.5
    options = {"score_threshold": None, "max_detections": 400, "method": method}
    expected = multiclass_nms(*arguments, **options)
    for schedule in control.schedules():
        with schedule:
            assert_same(gpu.call(cuvision.multiclass_nms, *arguments, **options), expected)

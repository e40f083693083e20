"""The suppression kernels' rarer paths, under every schedule."""

import numpy as np
import pytest

import cuvision
from tests.emulator import control
from tests.ops.suppression.helpers import assert_same, by_class, head
from tests.ops.suppression.reference.multiclass_nms import multiclass_nms
from tests.ops.suppression.reference.nms import nms
from tests.support.helpers import noise
from tests.support.scenes import scene


@pytest.mark.parametrize("dtype", ["float16", "float64", "int64"])
def test_ranking_by_library_sort(gpu, monkeypatch, dtype):
    monkeypatch.setattr("cuvision._ops.suppression.gpu.ranking.MAX_TO_COUNT", 0)
    arguments = scene(300), noise(300, low=-50, high=50).astype(dtype)[::-1], 0.5
    np.testing.assert_array_equal(gpu.call(cuvision.nms, *arguments), nms(*arguments))


def test_nms_across_chunks_under_every_schedule(gpu, monkeypatch):
    # Fewer blocks than tiles of kept boxes, as with very many boxes, so that each takes several.
    monkeypatch.setattr("cuvision._ops.suppression.gpu.nms._MAX_KEPT_TILES", 2)
    monkeypatch.setattr("cuvision._ops.suppression.gpu.nms._CHUNK", 512)
    arguments = scene(1700), noise(1700), 0.625
    expected = nms(*arguments)
    assert len(expected) > 512
    for schedule in control.schedules():
        with schedule:
            np.testing.assert_array_equal(gpu.call(cuvision.nms, *arguments), expected)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("multi_label", [True, False])
def test_radix_selection_under_every_schedule(gpu, dtype, multi_label):
    boxes, scores = head(1, 2300, 2, dtypes=("f4", dtype))
    arguments = boxes, np.round(scores * 3), 0.3
    options = {"score_threshold": None, "multi_label": multi_label, "max_detections": 500}
    expected = multiclass_nms(*arguments, **options)
    for schedule in control.schedules():
        with schedule:
            assert_same(gpu.call(cuvision.multiclass_nms, *arguments, **options), expected)


def test_purging_under_every_schedule(gpu):
    boxes, scores = head(1, 1200, 4, dtypes=("f4", "f8"))
    boxes[0, :-200], scores[0, -200:] = boxes[0, 0], scores[0, -200:] - 1
    options = {"score_threshold": None, "max_per_class": 20}
    expected = multiclass_nms(boxes, scores, 0.5, **options)
    for schedule in control.schedules():
        with schedule:
            assert_same(gpu.call(cuvision.multiclass_nms, boxes, scores, 0.5, **options), expected)


@pytest.mark.emulator
@pytest.mark.parametrize("batch", [1, 5])
@pytest.mark.parametrize("threshold", [None, 0.99, 2])
@pytest.mark.parametrize("multi_label", [True, False])
def test_multiclass_nms_reads_a_yolo_head_in_place_in_two_launches(
    gpu, batch, threshold, multi_label
):
    rows = gpu.put(by_class(np.concatenate(head(batch, 300, 10), axis=2)))
    with control.counting() as counts:
        result = cuvision.multiclass_nms(
            rows[..., :4], rows[..., 4:], 0.5, score_threshold=threshold, multi_label=multi_label
        )
    assert (counts.launches, counts.syncs, counts.uploads, counts.sorts) == (2, 0, 0, 0)
    workspace = counts.peak_bytes - sum(field.nbytes for field in vars(result).values())
    assert workspace == batch * (300 * (10 if multi_label else 1) * 8 + 48 + 100 * 4)


@pytest.mark.emulator
def test_nms_workspace_is_linear_and_it_syncs_once(gpu):
    count = 20_000
    boxes, scores = gpu.put([scene(count), noise(count)])
    with control.counting() as counts:
        cuvision.nms(boxes, scores, 0.5, max_detections=10)
    assert (counts.syncs, counts.uploads, counts.sorts) == (1, 0, 1)
    assert counts.peak_bytes <= 16 * count + 4096**2 // 8

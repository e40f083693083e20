import numpy as np
import pytest

from cuvision import box_convert, box_iou
from tests.ops.boxes.reference import boxes as reference
from tests.support.helpers import FLOATS, INF, NAN, assert_close, assert_refused, noise
from tests.support.scenes import any_scene, rotated_scene


def probiou(backend, first, second, fmt="cxcywhr", **options):
    return backend.call(box_iou, first, second, fmt, metric="probiou", **options)


@pytest.mark.parametrize("fmt", ["xyxy", "xywh", "cxcywh", "cxcywhr", "xywhr"])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_matches_the_definition(backend, fmt, dtype):
    boxes, wide = any_scene(40, fmt, dtype), np.float64 if dtype == np.float64 else np.float32
    expected = reference.box_iou(boxes[:21], boxes, fmt, "probiou")
    assert_close(probiou(backend, boxes[:21], boxes, fmt), expected, wide, positions=1)


def test_a_shift_across_two_equal_boxes():
    # One variance is 20² / 12, so the Bhattacharyya distance is 4² / (8 × 20² / 12).
    expected = 1 - np.sqrt(1 - np.exp(-0.06))
    result = box_iou([[0.0, 0, 100, 20, 0]], [[0, 4, 100, 20, 0]], "cxcywhr", metric="probiou")
    assert result.item() == pytest.approx(expected, abs=1e-15)


def test_it_is_symmetric_and_exactly_1_for_equal_boxes(backend):
    boxes = rotated_scene(50, "xywhr")
    result = probiou(backend, boxes, boxes, "xywhr")
    np.testing.assert_array_equal(result, result.T)
    assert (result.diagonal() == 1).all()
    assert (probiou(backend, boxes, boxes, "xywhr", paired=True) == 1).all()


def test_boxes_that_nearly_coincide_lose_no_precision(backend):
    boxes = rotated_scene(50, "cxcywhr")
    nudged = boxes * (1 + noise(50, 5) * np.float32(1e-5))
    expected = reference.box_iou(boxes, nudged, "cxcywhr", "probiou", paired=True)
    assert_close(probiou(backend, boxes, nudged, paired=True), expected, np.float32, positions=1)


@pytest.mark.parametrize("scale", [2.0**-50, 2.0**-12, 2.0**50])
def test_it_is_the_same_at_any_scale(backend, scale):
    boxes = rotated_scene(30, "cxcywhr")
    scaled = boxes * np.float32([scale] * 4 + [1])
    np.testing.assert_array_equal(probiou(backend, scaled, scaled), probiou(backend, boxes, boxes))


def test_it_is_positive_at_any_distance_and_for_any_sizes(backend):
    boxes = np.float32(
        [[0, 0, 1, 1, 0], [3, 0, 1, 1, 0], [1e30, 0, 1, 1, 0], [0, 0, 1e18, 1e-18, 9]]
    )
    result = probiou(backend, boxes[:1], boxes[1:])
    assert ((result > 0) & (result < 1e-5)).all()


def test_improper_boxes_give_0(backend):
    box = np.float32([[1, 1, 4, 4, 30]])
    odd = np.repeat(box, 7, 0)
    odd[np.arange(7), [2, 3, 2, 0, 1, 3, 4]] = 0, 0, -4, NAN, INF, INF, NAN
    assert not probiou(backend, odd, np.vstack([box, odd])).any()
    assert not probiou(backend, box, odd).any()


def test_four_corners_are_refused(backend):
    corners = box_convert(rotated_scene(3, "cxcywhr"), "cxcywhr", "xyxyxyxy")
    arguments = {"boxes1": corners, "boxes2": corners, "fmt": "xyxyxyxy", "metric": "probiou"}
    assert_refused(backend, box_iou, arguments, ValueError, "metric='probiou' needs .* box_convert")

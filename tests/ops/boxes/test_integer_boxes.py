"""Integers that float32 cannot hold: boxes far from the origin give what they give near it."""

import numpy as np
import pytest

import cuvision
from tests.support.helpers import noise

NEAR = np.array([[1, 1, 11, 11], [2, 1, 12, 11], [5, 3, 8, 20], [30, 30, 33, 31]])
SCORES = np.float32([0.9, 0.8, 0.7, 0.6])
FAR = [
    ("i4", 1_500_000_000),
    ("u4", 4 * 10**9),
    ("i8", -(10**9)),
    ("i8", 2**53 - 40),
    ("u8", 2**52),
]
far_away = pytest.mark.parametrize(("dtype", "shift"), FAR)


def in_format(fmt, shift=0, dtype="f8"):
    low, size = NEAR[:, :2] + shift, NEAR[:, 2:] - NEAR[:, :2]
    if fmt == "xyxyxyxy":
        return (NEAR + shift)[:, [0, 1, 2, 1, 2, 3, 0, 3]].astype(dtype)
    columns = [low, low + size if fmt == "xyxy" else size]
    return np.hstack(columns + [np.full((4, 1), 90)] * fmt.endswith("r")).astype(dtype)


@far_away
@pytest.mark.parametrize("fmt", ["xyxy", "xywh", "xyxyxyxy"])
def test_overlaps_and_suppression(backend, dtype, shift, fmt):
    boxes, near = in_format(fmt, shift, dtype), in_format(fmt)
    overlaps = backend.call(cuvision.box_iou, boxes, boxes, fmt)
    assert (overlaps.dtype, overlaps[0, 1]) == (np.float32, np.float32(9 / 11))
    np.testing.assert_array_equal(overlaps, np.float32(cuvision.box_iou(near, near, fmt)))
    paired = backend.call(cuvision.box_iou, boxes[:3], boxes[1:], fmt, paired=True)
    np.testing.assert_array_equal(paired, np.diagonal(overlaps, 1), strict=True)
    assert backend.call(cuvision.nms, boxes, SCORES, 0.5, fmt=fmt).tolist() == [0, 2, 3]
    assert backend.call(cuvision.box_area, boxes, fmt).tolist() == [100, 100, 51, 3]


@far_away
def test_the_other_kinds_of_suppression(backend, dtype, shift):
    boxes = in_format("xyxy", shift, dtype)
    assert backend.call(cuvision.batched_nms, boxes, SCORES, SCORES * 0, 0.5).tolist() == [0, 2, 3]
    found = backend.call(
        cuvision.multiclass_nms, boxes[None], SCORES[None, :, None], 0.5, score_threshold=0
    )
    np.testing.assert_array_equal(found.unpad()[0].boxes, boxes[[0, 2, 3]], strict=True)
    indices, decayed = backend.call(cuvision.soft_nms, boxes, SCORES, method="linear")
    assert indices.tolist() == [0, 2, 3, 1]
    np.testing.assert_allclose(decayed, [0.9, 0.7, 0.6, 0.8 * 2 / 11], 1e-6)


@far_away
@pytest.mark.parametrize("name", ["generalized_box_iou", "distance_box_iou", "complete_box_iou"])
def test_penalised_overlaps(backend, dtype, shift, name):
    op, boxes, near = getattr(cuvision, name), in_format("xyxy", shift, dtype), in_format("xyxy")
    np.testing.assert_array_equal(
        backend.call(op, boxes, boxes), np.float32(op(near, near)), strict=True
    )


@pytest.mark.parametrize("fmt", ["cxcywh", "cxcywhr", "xywhr"])
def test_formats_whose_corners_may_be_fractions(backend, fmt):
    boxes, near = in_format(fmt, 2**51, "i8"), in_format(fmt)
    result = backend.call(cuvision.box_iou, boxes, boxes, fmt)
    np.testing.assert_array_equal(result, np.float32(cuvision.box_iou(near, near, fmt)))


def test_beside_floats_and_into_out(backend):
    boxes, floats = (
        np.int32([[1, 0, 129, 1]]) + np.int32([2**30, 0] * 2),
        np.float32([[2**30, 0, 2**30 + 128, 1]]),
    )
    out = backend.put(np.zeros((1, 2), np.float32))
    cuvision.box_iou(backend.put(floats), backend.put(boxes), out=out[:, 1:])
    assert backend.get(out).tolist() == [[0, np.float32(127 / 129)]]


def test_conversions_round_only_their_result(backend):
    boxes = np.int32([[0, 0, 100, 50]]) + 1_500_000_000
    expected = np.float32([[1_500_000_050, 1_500_000_025, 100, 50]])
    result = backend.call(cuvision.box_convert, boxes, "xyxy", "cxcywh")
    np.testing.assert_array_equal(result, expected, strict=True)
    corners = in_format("xyxyxyxy", 10**12, "i8")
    sides = backend.call(cuvision.box_convert, corners, "xyxyxyxy", "cxcywhr")[:, 2:]
    assert sides.tolist() == [[10, 10, 0], [10, 10, 0], [3, 17, 0], [3, 1, 0]]
    matrix = [[1, 0, -1_500_000_000], [0, 1, -1_500_000_000]]
    moved = backend.call(cuvision.transform_boxes, boxes, matrix)
    np.testing.assert_array_equal(moved, np.float32([[0, 0, 100, 50]]), strict=True)


def test_areas_saturate(backend):
    boxes = np.int64([[0, 0, 2**31, 2**32 - 1], [0, 0, 2**32, 2**32], [2**40, 0, 0, 2**40]])
    assert backend.call(cuvision.box_area, boxes).tolist() == [2**63 - 2**31, 2**63 - 1, -(2**63)]


@pytest.mark.parametrize("name", ["roi_align", "roi_pool"])
def test_regions_far_along_a_long_image(backend, name):
    forward, backward = getattr(cuvision, name), getattr(cuvision, f"{name}_backward")
    start, end = 2**24 + 64, noise(1, 1, 1, 16, dtype="f2")
    long = np.zeros((1, 1, 1, start + 16), "f2")
    long[..., start:] = end
    near, grads = np.int32([[0, 3, 0, 7, 1]]), noise(1, 1, 1, 2, dtype="f2")
    far = near + np.int32([0, start, 0, start, 0])
    result = backend.call(forward, long, far, (1, 2))
    np.testing.assert_array_equal(result, forward(end, near, (1, 2)), strict=True)
    gradient = backend.call(backward, grads, long, far, (1, 2))[..., start:]
    np.testing.assert_array_equal(gradient, backward(grads, end, near, (1, 2)), strict=True)

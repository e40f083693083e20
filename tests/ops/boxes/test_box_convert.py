import itertools

import numpy as np
import pytest

from cuvision import autocast, box_convert
from tests.support.helpers import FLOATS, VIEWS, assert_close, assert_refused, noise
from tests.support.scenes import ALIGNED, ROTATED, in_format, scene

# Whole numbers and right angles, which every dtype holds in every format.
UPRIGHT = [[30, 40, 20, 10, 0], [-5, 7, 4, 30, 90], [0, 0, 2, 6, -90], [9, 9, 8, 4, 180]]
TURNED = noise(37, 5, dtype=np.float64) * [50, 50, 10, 10, 179] + [0, 0, 30, 30, 0]


@pytest.mark.parametrize(
    ("source", "target"),
    [*itertools.product(ALIGNED, repeat=2), *itertools.product(ROTATED, repeat=2)],
)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_exact_conversions(backend, source, target, dtype):
    boxes = scene(21) if source in ALIGNED else UPRIGHT
    result = backend.call(box_convert, in_format(boxes, source).astype(dtype), source, target)
    assert_close(result, in_format(boxes, target), dtype, positions=4 * (source == "xyxyxyxy"))


@pytest.mark.parametrize(("source", "target"), list(itertools.permutations(ROTATED, 2)))
@pytest.mark.parametrize("real", [np.float32, np.float64])
def test_any_angle(backend, source, target, real):
    result = backend.call(box_convert, in_format(TURNED, source).astype(real), source, target)
    assert_close(result, in_format(TURNED, target), real, positions=64)


def test_positive_angles_turn_counter_clockwise_on_screen(backend):
    corners = backend.call(box_convert, np.float32([1, 2, 3, 4, 30]), "xywhr", "xyxyxyxy")
    np.testing.assert_allclose(corners, [1, 2, 3.5981, 0.5, 5.5981, 3.9641, 3, 5.4641], atol=1e-4)


def test_a_box_with_no_width_keeps_its_direction(backend):
    corners = in_format([[5, 5, 0, 4, 30]], "xyxyxyxy")
    result = backend.call(box_convert, corners, "xyxyxyxy", "cxcywhr")
    np.testing.assert_allclose(result, [[5, 5, 0, 4, 30]])


def test_angles_of_many_turns(backend):
    boxes = np.float32([[0, 0, 4, 2, 30 + 360 * turns] for turns in (0, -1, 7, 20_000)])
    corners = backend.call(box_convert, boxes, "cxcywhr", "xyxyxyxy")
    assert (corners == corners[0]).all()


@pytest.mark.parametrize("target", ["cxcywhr", "xywhr"])
def test_corners_wound_the_other_way_give_the_same_rectangle(backend, target):
    mirrored = in_format(TURNED, "xyxyxyxy").reshape(-1, 4, 2)[:, ::-1].reshape(-1, 8)
    result = backend.call(box_convert, mirrored, "xyxyxyxy", target)
    assert_close(result, in_format(TURNED, target), np.float64, positions=64)


def test_integers_stay_exact_or_become_float32(backend):
    def convert(box, dtype, *formats):
        result = backend.call(box_convert, np.array([box], dtype), *formats)
        return result.dtype.name, result[0].tolist()

    big = 2**60 + 1
    assert convert([1, 2, big, 7], "i8", "xyxy", "xywh") == ("int64", [1, 2, big - 1, 5])
    assert convert([1, 2, 4, 7], "i2", "xywh", "xyxy") == ("int16", [1, 2, 5, 9])
    assert convert([1, 2, 4, 7], "u8", "xyxy", "xywh") == ("uint64", [1, 2, 3, 5])
    assert convert([1, 2, 4, 7], "i4", "cxcywh", "cxcywh") == ("int32", [1, 2, 4, 7])
    assert convert([200, 2, 100, 7], "u1", "xywh", "xyxy") == ("uint8", [200, 2, 255, 9])
    assert convert([200, 2, 100, 7], "u1", "xyxy", "xywh") == ("uint8", [200, 2, 0, 5])
    assert convert([200, 2, 251, 7], "u1", "xyxy", "cxcywh") == ("float32", [225.5, 4.5, 51, 5])
    assert convert([0, 0, 3, 1, 0], "i4", "xywhr", "cxcywhr") == ("float32", [1.5, 0.5, 3, 1, 0])


def test_autocast_gives_unrounded_float32(backend):
    with autocast():
        result = backend.call(box_convert, np.float16([[2048, 0, 2050, 1]]), "xyxy", "cxcywh")
    assert (result.dtype, result.tolist()) == (np.float32, [[2049, 0.5, 2, 1]])


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("target", ["xyxy", "cxcywh"])
def test_views_and_batch_axes(backend, view, target):
    boxes = VIEWS[view](scene(24).reshape(2, 3, 4, 4))
    result = backend.call(box_convert, boxes, "xyxy", target)
    assert not np.shares_memory(result, boxes)
    np.testing.assert_array_equal(result, in_format(scene(24), target).reshape(2, 3, 4, 4))


@pytest.mark.parametrize(("shape", "expected"), [((0,), (0, 8)), ((2, 0, 5), (2, 0, 8))])
def test_no_boxes(backend, shape, expected):
    assert backend.call(box_convert, noise(*shape), "xywhr", "xyxyxyxy").shape == expected


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"in_fmt": "XYXY"}, ValueError, "in_fmt must be one of 'xyxy', .* got 'XYXY'"),
        ({"out_fmt": None}, TypeError, "out_fmt must be one of"),
        ({"out_fmt": "xywhr"}, ValueError, "out_fmt must be axis-aligned.*append an angle of 0"),
        ({"in_fmt": "xywhr"}, ValueError, "out_fmt must be rotated.*for the enclosing box"),
        (
            {"boxes": noise(3, 5)},
            ValueError,
            r"boxes must be \[..., 4\] for fmt='xyxy', got \(3, 5",
        ),
        ({"boxes": noise(3, 2)}, ValueError, "boxes must be .* a box has 4 numbers"),
        ({"boxes": np.array(1.0)}, ValueError, r"boxes must be .* got \(\)"),
    ],
)
def test_bad_input(backend, change, error, message):
    arguments = {"boxes": scene(3), "in_fmt": "xyxy", "out_fmt": "xywh"} | change
    assert_refused(backend, box_convert, arguments, error, message)

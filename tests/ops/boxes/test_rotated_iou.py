"""Overlaps of rotated boxes, against exact polygon clipping."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cuvision import box_iou
from tests.ops.boxes.reference import boxes as reference
from tests.support.helpers import FLOATS
from tests.support.scenes import ROTATED, in_format, rotated_scene

NAN, INF = np.nan, np.inf
REALS = [np.float32, np.float64]
ANGLES = [0, 1e-4, 17, 30, 45, 89.999, 90, 117, 180, -135, 270, 721.5]


def paired(backend, first, second, fmt, metric="iou"):
    """The overlaps, once they are seen to be in range and the same both ways round."""
    result = backend.call(box_iou, first, second, fmt, metric=metric, paired=True)
    swapped = backend.call(box_iou, second, first, fmt, metric=metric, paired=True)
    np.testing.assert_array_equal(result, swapped)
    assert ((result >= 0) & (result <= 1)).all()
    return result


def check(backend, first, second, fmt, real, aspect, metric="iou"):
    """`aspect` is the most that a pair's longest side is of its shortest.

    Turning a corner rounds it by a share of the long side, which counts against the short one.
    """
    first, second = np.array(first, real), np.array(second, real)
    result = paired(backend, first, second, fmt, metric)
    expected = reference.box_iou(first, second, fmt, metric, paired=True)
    np.testing.assert_allclose(result, expected, rtol=0, atol=(8 + 2 * aspect) * np.finfo(real).eps)
    return result


def near_pairs(count, scale=1.0, centre=0.0):
    random = np.random.default_rng(count)
    boxes = random.uniform([-1, -1, 0.5, 0.5, -200], [1, 1, 3, 3, 200], (2, count, 5))
    return boxes * [scale, scale, scale, scale, 1] + [centre, -centre, 0, 0, 0]


@pytest.mark.parametrize("fmt", ROTATED)
@pytest.mark.parametrize("real", REALS)
@pytest.mark.parametrize(
    ("scale", "metric"), [(1e-3, "iou"), (1, "ios"), (37, "iou"), (1e6, "iou")]
)
def test_any_scale(backend, fmt, real, scale, metric):
    first, second = (in_format(boxes, fmt) for boxes in near_pairs(100, scale))
    assert (check(backend, first, second, fmt, real, 6, metric) > 0).mean() > 0.5


@pytest.mark.parametrize("fmt", ROTATED)
@pytest.mark.parametrize(("real", "centre"), [(np.float32, 1e6), (np.float64, 1e14)])
def test_centres_far_from_the_origin(backend, fmt, real, centre):
    first, second = (in_format(boxes, fmt) for boxes in near_pairs(100, 10, centre))
    assert (check(backend, first, second, fmt, real, 6) > 0).mean() > 0.5


@pytest.mark.parametrize("real", REALS)
def test_a_width_one_less(backend, real):
    first, second = np.array([[[0, 0, 200, 50, 117]], [[0, 0, 199, 50, 117]]], real)
    assert paired(backend, first, second, "cxcywhr")[0] == real(0.995)


@pytest.mark.parametrize("fmt", ROTATED)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_box_with_itself_is_exactly_one(backend, fmt, dtype):
    boxes = rotated_scene(50, fmt, dtype)
    assert (np.diagonal(backend.call(box_iou, boxes, boxes, fmt)) == 1).all()


@pytest.mark.parametrize("size", [(200, 50), (1e-3, 2e-3), (1e6, 3), (0.01, 1000)])
def test_the_same_box_turned_onto_itself_is_exactly_one(backend, size):
    angles = np.arange(-400, 400, 7.25)
    boxes = np.float32([[1e4, -3, *size, angle] for angle in angles])
    for turn, sides in [(180, size), (-360, size), (90, size[::-1]), (-270, size[::-1])]:
        turned = np.float32([[1e4, -3, *sides, angle + turn] for angle in angles])
        assert (paired(backend, boxes, turned, "cxcywhr") == 1).all()


@pytest.mark.parametrize("fmt", ROTATED)
@pytest.mark.parametrize("real", REALS)
def test_shared_edges(backend, fmt, real):
    first, second = [], []
    shifts = itertools.product([0, 10, 40, -40], [0, 5, 10])
    for angle, (along, across) in itertools.product(ANGLES, shifts):
        cos, sin = np.cos(np.radians(angle)), np.sin(np.radians(angle))
        first.append([0, 0, 40, 10, angle])
        second.append([along * cos + across * sin, across * cos - along * sin, 40, 10, angle])
    check(backend, in_format(first, fmt), in_format(second, fmt), fmt, real, 4)


@pytest.mark.parametrize("fmt", ROTATED)
@pytest.mark.parametrize("real", REALS)
def test_angles_a_hair_apart(backend, fmt, real):
    hairs = [sign * 10.0**-power for power in range(1, 15, 2) for sign in (1, -1)]
    first = [[3, 4, 200, 50, angle] for angle in ANGLES for _ in hairs]
    second = [[3, 4, 200, 50, angle + hair] for angle in ANGLES for hair in hairs]
    assert check(backend, in_format(first, fmt), in_format(second, fmt), fmt, real, 4).min() > 0.99


@pytest.mark.parametrize("fmt", ROTATED)
def test_long_thin_boxes(backend, fmt):
    others = [(999, 0), (1000, 0.01), (500, 1), (1000, 45), (1000, 90)]
    first = [[0, 0, 1000, 1, angle] for angle in ANGLES for _ in others]
    second = [[0, 0, length, 1, angle + turn] for angle in ANGLES for length, turn in others]
    # Rectangles about one centre lose nothing to their shape: only the angle between them counts.
    aspect = {"cxcywhr": 1, "xywhr": 100, "xyxyxyxy": 1000}[fmt]
    check(backend, in_format(first, fmt), in_format(second, fmt), fmt, np.float32, aspect)


@pytest.mark.parametrize("fmt", ROTATED)
def test_inside_is_exactly_all_and_apart_exactly_none(backend, fmt):
    small = in_format([[7, 9, 1e-2, 3e-2, angle] for angle in ANGLES], fmt).astype(np.float32)
    around, beside = in_format([[0, 0, 1e4, 2e4, 33], [0, 0, 1000, 2, 45]], fmt).astype(np.float32)
    assert (paired(backend, small, around[None], fmt, "ios") == 1).all()
    assert (paired(backend, small, beside[None], fmt, "ios") == 0).all()


@pytest.mark.parametrize("fmt", ROTATED)
@pytest.mark.parametrize("crowding", [1, 4, 1000])
def test_all_pairs_equal_the_paired_overlaps(backend, fmt, crowding):
    boxes = in_format(rotated_scene(660, "cxcywhr") / [crowding, crowding, 1, 1, 1], fmt).astype(
        "f4"
    )
    first, second = boxes[:130], boxes[130:]
    result = backend.call(box_iou, first, second, fmt)
    assert (result > 0).mean() > 0.005
    np.testing.assert_array_equal(
        result, backend.call(box_iou, first[:, None], second, fmt, paired=True)
    )


def convex_quads(count, seed):
    """Four points in order around an ellipse."""
    random = np.random.default_rng(seed)
    angles = (np.arange(4) + random.uniform(0, 0.95, (count, 4))) * np.pi / 2
    points = np.stack([np.cos(angles), np.sin(angles)], -1) * random.uniform(1, 2, (count, 1, 2))
    return points + random.uniform(-1, 1, (count, 1, 2))


@pytest.mark.parametrize("real", REALS)
def test_any_convex_quadrilateral_wound_either_way_from_any_corner(backend, real):
    first, second = convex_quads(100, 0).astype(real), convex_quads(100, 1).astype(real)
    first[:10, 1] = first[:10, 0]  # triangles
    expected = check(backend, first.reshape(-1, 8), second.reshape(-1, 8), "xyxyxyxy", real, 8)
    for start, winding in itertools.product(range(4), (1, -1)):
        same = np.roll(first, start, 1)[:, ::winding].reshape(-1, 8)
        assert (paired(backend, same, second.reshape(-1, 8), "xyxyxyxy") == expected).all()
        assert (paired(backend, same, first.reshape(-1, 8), "xyxyxyxy") == 1).all()


@pytest.mark.parametrize("fmt", ROTATED)
@pytest.mark.parametrize("metric", ["iou", "ios"])
def test_improper_boxes_overlap_nothing(backend, fmt, metric):
    proper, *odd = in_format([[0, 0, 9, 9, 0], [0, 0, 0, 0, 30], [0, 0, 5, 0, 90]], fmt)
    for column, value in itertools.product(range(len(proper)), (NAN, INF, -INF)):
        odd.append(np.where(np.arange(len(proper)) == column, value, proper))
    if fmt != "xyxyxyxy":
        odd += [[0, 0, -9, 9, 0], [0, 0, -9, -9, 0]]
    boxes = np.float32([proper, *odd])
    expected = np.zeros((len(boxes), len(boxes)))
    expected[0, 0] = 1
    np.testing.assert_array_equal(backend.call(box_iou, boxes, boxes, fmt, metric=metric), expected)


@pytest.mark.parametrize("real", REALS)
def test_corners_on_a_line_but_for_rounding_overlap_no_other_such(backend, real):
    random = np.random.default_rng(0)
    starts, steps = random.integers(-30, 30, (2, 300, 1, 2)) / 10
    slivers = (starts + steps * np.array([[0], [1], [3], [3]])).reshape(-1, 8).astype(real)
    is_parallel = steps[:, 0, :1] * steps[:, 0, 1] == steps[:, 0, 1:] * steps[:, 0, 0]
    assert backend.call(box_iou, slivers, slivers, "xyxyxyxy")[~is_parallel].max() < 1e-3


_WHOLE = st.integers(-3, 3)
_BOX = st.tuples(_WHOLE, _WHOLE, st.integers(0, 6), st.integers(0, 6), st.sampled_from(ANGLES))


@given(
    pairs=st.lists(st.tuples(_BOX, _BOX), min_size=1, max_size=8),
    fmt=st.sampled_from(ROTATED[:2]),
    metric=st.sampled_from(["iou", "ios"]),
)
def test_drawn_rectangles(backend, pairs, fmt, metric):
    check(backend, *zip(*pairs, strict=True), fmt, np.float32, 6, metric)


@given(
    numbers=st.lists(st.one_of(_WHOLE, st.floats(width=32)), min_size=16, max_size=16),
    fmt=st.sampled_from(ROTATED),
    metric=st.sampled_from(["iou", "ios"]),
)
def test_any_numbers_give_an_overlap_in_range(backend, numbers, fmt, metric):
    boxes = np.float32(numbers).reshape(2, 1, 8)[..., : 8 if fmt == "xyxyxyxy" else 5]
    assert paired(backend, *boxes, fmt, metric).shape == (1,)

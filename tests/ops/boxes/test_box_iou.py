"""Overlaps of axis-aligned boxes, and what every format shares: shapes, dtypes and `out`."""

import functools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cuvision
from cuvision import box_iou, complete_box_iou, distance_box_iou
from tests.ops.boxes.reference import boxes as reference
from tests.support.helpers import FLOATS, VIEWS, assert_close, assert_refused, noise
from tests.support.scenes import ALIGNED, ROTATED, any_scene, scene

NAN = np.nan
OPS = {
    "iou": box_iou,
    "ios": functools.partial(box_iou, metric="ios"),
    "generalized": cuvision.generalized_box_iou,
    "distance": distance_box_iou,
    "complete": complete_box_iou,
}


def check(backend, first, second, metric="iou", **options):
    result = backend.call(OPS[metric], first, second, **options)
    real = np.float64 if np.float64 in (first.dtype, second.dtype) else np.float32
    expected = reference.box_iou(first, second, metric=metric, **options)
    assert (result.shape, result.dtype) == (expected.shape, real)
    tolerance = (16 if first.shape[-1] > 4 else 4) * np.finfo(real).eps
    np.testing.assert_allclose(result, expected, rtol=tolerance, atol=tolerance)
    return result


@pytest.mark.parametrize("metric", OPS)
@pytest.mark.parametrize("dtype", [*FLOATS, np.uint8, np.int64], ids=str)
def test_metrics_and_dtypes(backend, metric, dtype):
    assert check(backend, scene(19, dtype), scene(21, dtype), metric).max() > 0.3


@pytest.mark.parametrize("dtypes", [("f2", "f4"), ("f4", "f8"), ("f8", "i2"), ("u1", "f2")])
def test_two_dtypes(backend, dtypes):
    check(backend, scene(5, dtypes[0]), scene(7, dtypes[1]))


@pytest.mark.parametrize("fmt", ALIGNED + ROTATED)
@pytest.mark.parametrize("paired", [False, True])
def test_formats(backend, fmt, paired):
    boxes = any_scene(40, fmt)
    assert check(backend, boxes[:20], boxes[20:], fmt=fmt, paired=paired).max() > 0.1


@pytest.mark.parametrize(
    ("rows", "columns"), [(1, 1), (1, 600), (600, 1), (300, 3), (17, 257), (129, 9), (3, 513)]
)
@pytest.mark.parametrize("metric", ["ios", "complete"])
def test_sizes_around_the_tiles(backend, rows, columns, metric):
    check(backend, scene(rows), scene(columns, seed=5), metric)


def test_a_result_large_enough_for_threads(backend):
    first, second = scene(700), scene(1100)
    result = backend.call(box_iou, first, second)
    for rows, columns in [(slice(None, None, 97), slice(None)), (slice(None), slice(-2, None))]:
        expected = reference.box_iou(first[rows], second[columns])
        np.testing.assert_allclose(result[rows, columns], expected, rtol=1e-6)
    np.testing.assert_array_equal(backend.call(box_iou, second, first), result.T)


@pytest.mark.parametrize(
    "shapes",
    [
        ((2, 3), (2, 4)),
        ((2, 3), (4,)),
        ((1, 3), (2, 4)),
        ((2, 3, 2), (2, 3, 4)),
        ((2, 1, 3), (5, 4)),
        ((0,), (3,)),
        ((3,), (0,)),
        ((0, 2), (1, 3)),
    ],
    ids=str,
)
def test_batch_axes_broadcast(backend, shapes):
    first, second = (scene(int(np.prod(shape))).reshape(*shape, 4) for shape in shapes)
    check(backend, first, second)
    check(backend, first, second, "generalized")


@pytest.mark.parametrize("shapes", [((6,), (1,)), ((2, 3), (3,)), ((2, 1), (1, 35)), ((0,), (0,))])
def test_paired_boxes_broadcast(backend, shapes):
    first, second = (scene(int(np.prod(shape))).reshape(*shape, 4) for shape in shapes)
    check(backend, first, second, paired=True)


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("fmt", ["xyxy", "cxcywhr"])
def test_views(backend, view, fmt):
    boxes = any_scene(24, fmt).reshape(2, 3, 4, -1)
    check(backend, VIEWS[view](boxes), VIEWS[view](boxes[::-1]), fmt=fmt)


def test_empty_inverted_and_nan_boxes(backend):
    boxes = np.float32([[0, 0, 0, 0], [5, 5, 1, 1], [0, 0, 2, 2], [NAN, 0, 2, 2]])
    expected = [[0, 0, 0, NAN], [0, 0, 0, NAN], [0, 0, 1, NAN], [NAN] * 4]
    np.testing.assert_array_equal(backend.call(box_iou, boxes, boxes), expected)


@pytest.mark.parametrize("metric", OPS)
def test_padding_overlaps_nothing(backend, metric):
    padding = np.zeros((3, 4), np.float32)
    assert backend.call(OPS[metric], padding, padding).tolist() == [[0] * 3] * 3
    if metric in ("iou", "ios"):
        assert backend.call(OPS[metric], padding, scene(3), paired=True).tolist() == [0] * 3


def test_a_points_complete_iou(backend):
    point, box = np.float32([[20, 30, 20, 30]]), np.float32([[10, 10, 50, 40]])
    unlike = (np.arctan2(40, 30) / (np.pi / 2)) ** 2
    expected = -125 / 2500 - unlike**2 / (1 + unlike)
    assert backend.call(complete_box_iou, point, box).item() == pytest.approx(expected, 1e-6)
    assert backend.call(complete_box_iou, box, box, eps=0).item() == 1


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("metric", ["generalized", "distance", "complete"])
def test_penalised_overlaps_of_finite_boxes_are_finite(backend, metric, dtype):
    limits, options = np.finfo(dtype), {} if metric == "generalized" else {"eps": 0}
    sizes = np.array([0, limits.tiny, limits.tiny**0.5, 1, limits.max**0.5, limits.max], dtype)
    boxes = np.random.default_rng(0).choice([*sizes, *-sizes], (300, 4))
    assert np.isfinite(backend.call(OPS[metric], boxes, boxes, **options)).all()
    usual = scene(20, dtype)
    for exponent in range(limits.maxexp // 2 - 10, limits.maxexp - 10, limits.maxexp // 40):
        huge = np.ldexp(usual, exponent)
        expected = reference.box_iou(usual, usual, metric=metric, eps=0)
        result = backend.call(OPS[metric], huge, huge, **options)
        np.testing.assert_allclose(result, expected, 0, 8 * limits.eps)


def test_half_and_unsigned_boxes_are_measured_in_float32(backend):
    large = np.float16([[0, 0, 4000, 4000], [0, 0, 4000, 1000]])
    assert backend.call(box_iou, large[:1], large).tolist() == [[1, 0.25]]
    apart = np.uint8([[0, 0, 100, 100], [150, 150, 250, 250]])
    assert backend.call(box_iou, apart, apart).tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize("metric", ["distance", "complete"])
def test_eps(backend, metric):
    check(backend, scene(4), scene(5), metric, eps=50.0)


@given(
    rows=st.lists(st.tuples(*[st.sampled_from([*range(-2, 6), NAN])] * 4), min_size=1, max_size=6),
    metric=st.sampled_from(list(OPS)),
)
def test_drawn_boxes(backend, rows, metric):
    boxes = np.array(rows, np.float64)
    check(backend, boxes, boxes[::-1], metric)


@pytest.mark.parametrize("view", ["reversed", "transposed", "gapped", "second-axis-last"])
@pytest.mark.parametrize("paired", [False, True])
def test_out(backend, view, paired):
    first, second = scene(120).reshape(2, 3, 20, 4), scene(20, seed=3)
    expected = backend.call(box_iou, first, second, paired=paired)
    out = backend.put(VIEWS[view](np.full_like(expected, -1)))
    assert box_iou(backend.put(first), backend.put(second), paired=paired, out=out) is out
    np.testing.assert_array_equal(backend.get(out), expected)


def test_out_may_lie_between_an_inputs_elements_but_not_on_them(backend):
    table = backend.put(np.hstack([scene(6), noise(6, 6)]))
    boxes = table[:, :4]
    with pytest.raises(ValueError, match="out must not overlap boxes1"):
        box_iou(boxes, boxes, out=table[:, 3:9])
    box_iou(boxes, boxes, out=table[:, 4:])
    expected = np.hstack([scene(6), backend.call(box_iou, scene(6), scene(6))])
    np.testing.assert_array_equal(backend.get(table), expected)


def test_out_must_be_writable_and_beside_the_boxes(gpu):
    boxes, out = scene(2), noise(2, 2)
    with pytest.raises(ValueError, match="out must be on the device of boxes1, GPU 0, got the CPU"):
        box_iou(gpu.put(boxes), gpu.put(boxes), out=out)
    with pytest.raises(ValueError, match="out must be on the device of boxes1, the CPU, got GPU 0"):
        box_iou(boxes, boxes, out=gpu.put(out))
    with pytest.raises(ValueError, match="out must be writable"):
        box_iou(boxes, boxes, out=VIEWS["read-only"](out))


_REPEATED = np.lib.stride_tricks.as_strided(noise(3), (2, 3), (0, 4))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"fmt": "obb"}, ValueError, "fmt must be one of 'xyxy', .*'xyxyxyxy', got 'obb'"),
        ({"boxes1": noise(2, 5)}, ValueError, r"boxes1 must be \[..., N, 4\].*5 are 'cxcywhr'"),
        ({"boxes2": noise(4)}, ValueError, r"boxes2 must be \[..., M, 4\].*pass boxes2\[None\]"),
        ({"boxes2": noise(4, 9)}, ValueError, r"boxes2 must be .*pass boxes2.swapaxes"),
        (
            {"boxes1": noise(2, 4, 2), "fmt": "xyxyxyxy"},
            ValueError,
            r"boxes1 must be \[..., N, 8\].*reshape",
        ),
        ({"boxes1": noise(2, 1, 4), "boxes2": noise(3, 1, 4)}, ValueError, "the batch axes of"),
        ({"paired": True}, ValueError, r"the boxes of boxes1 and boxes2 must match.*\(2, 4\)"),
        ({"paired": "yes"}, TypeError, "paired must be True or False"),
        ({"metric": "giou"}, ValueError, "metric must be one of 'iou', 'ios'"),
        ({"out": noise(3, 2)}, ValueError, r"out must have the result's shape, \(2, 3\)"),
        ({"out": np.zeros((2, 3))}, TypeError, "out must have the result's dtype, float32"),
        ({"out": _REPEATED}, ValueError, "out must not be a broadcast view"),
        ({"out": [[0] * 3] * 2}, TypeError, "out must be an array"),
    ],
)
def test_bad_input(backend, change, error, message):
    arguments = {"boxes1": scene(2), "boxes2": scene(3)} | change
    assert_refused(backend, box_iou, arguments, error, message)


@pytest.mark.parametrize("op", [distance_box_iou, complete_box_iou])
def test_bad_input_to_the_variants(backend, op):
    arguments = {"boxes1": scene(2), "boxes2": scene(3)}
    assert_refused(backend, op, arguments | {"eps": -1}, ValueError, "eps must be finite and at")
    wide = arguments | {"boxes2": noise(3, 5)}
    assert_refused(backend, op, wide, ValueError, r"boxes2 must be .*pass boxes2\[:, :4\]")


def test_ioa_divides_by_the_first_boxs_area(backend):
    large, small = np.float32([[0, 0, 50, 50]]), np.float32([[0, 0, 10, 10]])
    assert backend.call(box_iou, large, small, metric="ioa").tolist() == [[np.float32(0.04)]]
    assert backend.call(box_iou, small, large, metric="ioa").tolist() == [[1]]
    assert backend.call(box_iou, small * 0, large, metric="ioa").tolist() == [[0]]


@pytest.mark.parametrize("fmt", ["xyxy", "cxcywhr", "xyxyxyxy"])
@pytest.mark.parametrize("counts", [(20, 2), (2, 20)])
def test_ioa_keeps_its_order_where_a_kernel_swaps_the_sets(backend, fmt, counts):
    boxes = any_scene(20, fmt)
    first, second = (boxes[:count] for count in counts)
    expected = reference.box_iou(first, second, fmt, "ioa")
    for out in (None, backend.put(np.empty(counts[::-1], "f4").T)):
        result = box_iou(*backend.put([first, second]), fmt, metric="ioa", out=out)
        assert_close(backend.get(result), expected, np.float32, positions=4)

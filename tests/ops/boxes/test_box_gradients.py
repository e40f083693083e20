"""The backwards of `box_iou`, `box_convert` and `decode_boxes`."""

import itertools

import numpy as np
import pytest

import cuvision
from cuvision import box_convert_backward, box_iou_backward, decode_boxes_backward
from tests.ops.boxes.helpers import TURNED, UPRIGHT
from tests.ops.boxes.reference import gradients as reference
from tests.support.derivatives import central_differences
from tests.support.helpers import FLOATS, INF, NAN, VIEWS, assert_refused, assert_sums, noise

METRICS = "iou", "ios", "ioa", "probiou"
each_metric = pytest.mark.parametrize("metric", METRICS)
each_format = pytest.mark.parametrize("fmt", UPRIGHT + TURNED)
# Centres and sizes: equal, apart, nested, touching, sharing an edge, and empty in each way.
AWKWARD = np.float64([
    [2, 2, 4, 4], [20, 9, 2, 2], [2, 1.5, 2, 1], [5, 2, 2, 4], [5, 5, 2, 2], [2, 1, 4, 2],
    [2, 2, 0, 0], [2, 2, 0, 4], [2, 2, 4, 0], [2, 2, -1, 2],
])  # fmt: skip


def crowd(*shape, fmt, seed=0, dtype="f8"):
    """Boxes of which most overlap."""
    boxes = noise(*shape, 5, low=2, high=6, seed=seed, dtype="f8") * [1, 1, 1, 1, 90]
    centred = (boxes, "cxcywhr") if fmt in TURNED else (boxes[..., :4], "cxcywh")
    return cuvision.box_convert(*centred, fmt).astype(dtype)


def gradients_of(backend, grads, *arguments, **options):
    return list(vars(backend.call(box_iou_backward, grads, *arguments, **options)).values())


@each_format
@each_metric
@pytest.mark.parametrize("paired", [False, True])
def test_an_overlaps_gradient_is_the_finite_difference(backend, fmt, metric, paired):
    boxes, options = crowd(2, 9, fmt=fmt), {"metric": metric, "paired": paired}
    grads = noise(*(9,) * (2 - paired), dtype="f8")
    expected = central_differences(
        lambda both: (cuvision.box_iou(*both, fmt, **options) * grads).sum(), boxes
    )
    assert np.abs(expected).max() > 0.05
    np.testing.assert_allclose(
        gradients_of(backend, grads, *boxes, fmt, **options), expected, 0, 1e-8
    )


@pytest.mark.parametrize("fmt", ["xyxy", "xywhr"])
@pytest.mark.parametrize("metric", ["iou", "probiou"])
@pytest.mark.parametrize("dtype", FLOATS[:3], ids=str)
def test_narrow_types_give_the_gradient_of_float64(backend, fmt, metric, dtype):
    first, second = crowd(2, 12, fmt=fmt, dtype=dtype)
    grads = noise(12, 12)
    exact = box_iou_backward(grads, first.astype("f8"), second.astype("f8"), fmt, metric=metric)
    results = gradients_of(backend, grads, first, second, fmt, metric=metric)
    for result, expected in zip(results, vars(exact).values(), strict=True):
        assert_sums(result, expected, dtype)


@pytest.mark.parametrize("metric", METRICS[:3])
def test_awkward_upright_boxes_get_the_references_gradient(backend, metric):
    grads = noise(10, 10)
    results = gradients_of(backend, grads, AWKWARD, AWKWARD, "cxcywh", metric=metric)
    expected = reference.box_iou_backward(grads, AWKWARD, AWKWARD, "cxcywh", metric)
    np.testing.assert_allclose(results, expected, atol=1e-14)


@each_metric
@pytest.mark.parametrize("quarters", [(0, 0), (2, 0), (1, -1), (3, 4)])
def test_boxes_turned_by_right_angles_get_the_gradient_of_upright_ones(backend, metric, quarters):
    grads = noise(10, 10)
    orders = [[0, 1, 3, 2] if count % 2 else [0, 1, 2, 3] for count in quarters]
    turned = [
        np.c_[AWKWARD[:, order], np.full(10, 90 * count)]
        for order, count in zip(orders, quarters, strict=True)
    ]
    results = gradients_of(backend, grads, *turned, "cxcywhr", metric=metric)
    expected = gradients_of(backend, grads, AWKWARD, AWKWARD, "cxcywh", metric=metric)
    for result, wanted, order in zip(results, expected, orders, strict=True):
        assert np.isfinite(result).all()
        np.testing.assert_allclose(result[:, order], wanted, atol=1e-14)


@each_format
@pytest.mark.parametrize("metric", ["iou", "probiou"])
def test_equal_boxes_get_no_gradient(backend, fmt, metric):
    boxes = crowd(40, fmt=fmt, dtype="f4")
    results = gradients_of(backend, np.ones(40), boxes, boxes, fmt, metric=metric, paired=True)
    np.testing.assert_allclose(results, 0, atol=1e-7)


@each_metric
@pytest.mark.parametrize("angle", [1e-30, 1e-4, 30, 45, 89.9999])
def test_awkward_rotated_boxes_get_a_bounded_gradient(backend, metric, angle):
    first, second = (np.float32(np.c_[AWKWARD, np.full(10, turn)]) for turn in (angle, 0))
    for other in (first, second):
        for result in gradients_of(
            backend, np.ones((10, 10)), first, other, "xywhr", metric=metric
        ):
            assert np.abs(result).max() < 10
            assert not result[6:].any()


@pytest.mark.parametrize("fmt", ["xywh", "xywhr"])
@pytest.mark.parametrize("metric", ["ios", "probiou"])
def test_boxes_that_are_not_finite_add_nothing(backend, fmt, metric):
    (first, second), grads = crowd(2, 12, fmt=fmt), noise(12, 12)
    spoilt = first.copy()
    spoilt[0, 0], spoilt[1, 2], spoilt[2, -1], spoilt[3, 1] = NAN, INF, NAN, -INF
    results = gradients_of(backend, grads, spoilt, second, fmt, metric=metric)
    grads[:4] = 0
    np.testing.assert_array_equal(
        results, gradients_of(backend, grads, first, second, fmt, metric=metric)
    )


@each_metric
def test_boxes_of_any_finite_size_get_no_nan(backend, metric):
    sizes = np.float32([0, 1e-40, 1e-20, 1e-4, 1, 3, 1e10, 1e19, 3e38])
    first, second = np.random.default_rng(0).choice(sizes, (2, 5000, 5))
    results = gradients_of(
        backend, np.ones(5000), first, second, "cxcywhr", metric=metric, paired=True
    )
    assert not np.isnan(results).any()


@pytest.mark.parametrize("metric", ["iou", "probiou"])
@pytest.mark.parametrize("scale", [2.0**-40, 2.0**40])
def test_the_gradient_scales_with_the_boxes(backend, metric, scale):
    boxes, grads = crowd(2, 9, fmt="cxcywhr", dtype="f4"), noise(9, 9)
    scales = np.float32([scale] * 4 + [1])
    results = gradients_of(backend, grads, *boxes * scales, "cxcywhr", metric=metric)
    expected = gradients_of(backend, grads, *boxes, "cxcywhr", metric=metric)
    np.testing.assert_allclose(results * scales, expected, atol=1e-6)


@pytest.mark.parametrize(("rows", "columns"), [(3, 1100), (140, 530), (1, 1), (300, 2), (0, 3)])
def test_all_pairs_are_the_sums_of_single_pairs(backend, rows, columns):
    first, second = crowd(2, rows, fmt="xyxy"), crowd(columns, fmt="xyxy", seed=1)
    grads = noise(2, rows, columns, dtype="f8")
    results = gradients_of(backend, grads, first, second, metric="ioa")
    expected = box_iou_backward(grads, first[:, :, None], second, metric="ioa", paired=True)
    assert_sums(results[0], expected.boxes1[:, :, 0], np.float64)
    assert_sums(results[1], expected.boxes2, np.float64)


@pytest.mark.parametrize("paired", [False, True])
def test_batch_axes_that_broadcast_are_summed(backend, paired):
    first, second = crowd(2, 1, 3, fmt="xywh"), crowd(4, 3 - 2 * paired, fmt="xywh", seed=1)
    grads = noise(2, 4, *(3,) * (2 - paired))
    results = gradients_of(backend, grads, first, second, "xywh", paired=paired)
    expected = reference.box_iou_backward(grads, first, second, "xywh", paired=paired)
    for pair in zip(results, expected, strict=True):
        assert_sums(*pair, np.float64)


def test_strides_change_no_bit(backend):
    arrays = noise(20, 20), *crowd(2, 20, fmt="cxcywhr", dtype="f4")
    expected = gradients_of(backend, *arrays, "cxcywhr")
    for view in VIEWS.values():
        np.testing.assert_array_equal(
            gradients_of(backend, *map(view, arrays), "cxcywhr"), expected
        )


def test_descent_fits_one_rotated_box_to_another(backend):
    box, target = np.float32([[0, 0, 30, 30, 0]]), np.float32([[9, 5, 40, 12, 35]])
    for step in range(150):
        gradient, none = gradients_of(
            backend, [1], box, target, "cxcywhr", paired=True, wrt="boxes1"
        )
        box = box + np.sign(gradient) * np.float32(0.97**step * 2)
    assert none is None
    assert cuvision.box_iou(box, target, "cxcywhr") > 0.99


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"grad_output": noise(3)}, r"grad_output must have the shape .* \(3, 3\)"),
        ({"wrt": "boxes"}, "wrt must name one or more of 'boxes1', 'boxes2'"),
        (
            {"boxes1": noise(3, 8), "boxes2": noise(3, 8), "fmt": "xyxyxyxy"},
            "fmt='xyxyxyxy' has no gradient",
        ),
    ],
)
def test_bad_input_to_box_iou_backward(backend, changes, message):
    arguments = {"grad_output": noise(3, 3), "boxes1": noise(3, 4), "boxes2": noise(3, 4)}
    assert_refused(backend, box_iou_backward, arguments | changes, ValueError, message)


@pytest.mark.parametrize("formats", list(itertools.product(UPRIGHT, repeat=2)), ids="-".join)
def test_a_conversions_gradient_is_the_finite_difference(backend, formats):
    boxes, grads = noise(2, 3, 4, dtype="f8"), noise(2, 3, 4, seed=1)
    expected = central_differences(
        lambda x: (cuvision.box_convert(x, *formats) * grads).sum(), boxes
    )
    result = backend.call(box_convert_backward, grads, boxes, *formats)
    np.testing.assert_allclose(result, expected, atol=1e-9)


def test_an_infinite_gradient_reaches_only_what_its_number_depends_on(backend):
    result = backend.call(
        box_convert_backward, np.float32([INF, 0, 1, 2]), noise(4), "xywh", "xyxy"
    )
    assert result.tolist() == [INF, 2, 1, 2]


def test_a_rotated_conversion_has_no_gradient(backend):
    arguments = {"grad_output": noise(3, 5), "boxes": noise(3, 5)}
    arguments |= {"in_fmt": "xywhr", "out_fmt": "cxcywhr"}
    assert_refused(
        backend, box_convert_backward, arguments, ValueError, "only axis-aligned formats"
    )


@pytest.mark.parametrize("shapes", [((11,), (11,)), ((3, 5), (3, 1)), ((1, 2), (3, 1)), ((), ())])
def test_the_deltas_gradient_is_the_finite_difference(backend, shapes):
    deltas, anchors = noise(*shapes[0], 4, dtype="f8") * 5, crowd(*shapes[1], fmt="xyxy")
    options = {"weights": (10, 8, 5, 4), "max_log_scale": 0.5}  # which cuts some
    grads = noise(*np.broadcast_shapes(*shapes), 4, seed=1)
    expected = central_differences(
        lambda x: (cuvision.decode_boxes(x, anchors, **options) * grads).sum(), deltas
    )
    result = backend.call(decode_boxes_backward, grads, deltas, anchors, **options)
    np.testing.assert_allclose(result, expected, atol=1e-8)


def test_a_scale_that_is_cut_gets_no_gradient_and_nan_is_kept(backend):
    deltas, anchors = np.float16([[0, 0, INF, 9], [0, 0, NAN, -INF]]), np.float32([0, 0, 2, 2])
    result = backend.call(decode_boxes_backward, np.float32([[0, 0, 1, 1]] * 2), deltas, anchors)
    np.testing.assert_array_equal(result, np.float16([[2, 2, 0, 0], [2, 2, NAN, 0]]), strict=True)

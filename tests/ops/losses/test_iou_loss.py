import itertools

import ml_dtypes
import numpy as np
import pytest

import cuvision
from cuvision._core.dtypes import compute_dtype_for
from tests.ops.losses.cases import KINDS, REDUCTIONS
from tests.ops.losses.reference import losses as reference
from tests.support.derivatives import central_differences
from tests.support.helpers import FLOATS, INF, NAN, VIEWS, assert_refused, assert_sums, noise

each_kind = pytest.mark.parametrize("kind", KINDS)
CORNERS = noise(2, 45, 2, low=0, high=6)
FIRST, SECOND = np.concatenate([CORNERS, CORNERS + noise(2, 45, 2, low=1, high=6)], -1)
# Equal, apart, nested, touching, sharing an edge, and empty in each way.
AWKWARD = np.float32([
    [0, 0, 4, 4], [9, 9, 12, 11], [1, 1, 3, 2], [4, 0, 6, 4], [4, 4, 5, 5], [0, 0, 4, 2],
    [2, 2, 2, 2], [2, 0, 2, 4], [0, 2, 4, 2], [0, 0, 0, 0],
])  # fmt: skip


def ops_of(kind):
    name = f"{kind}_box_iou_loss"
    return getattr(cuvision, name), getattr(cuvision, f"{name}_backward")


def all_three(backend, kind, *arguments, **options):
    forward, backward = ops_of(kind)
    loss = backend.call(forward, *arguments, **options)
    record = backend.call(backward, np.ones_like(loss), *arguments, **options)
    return loss, record.boxes1, record.boxes2


def assert_as_the_reference(backend, kind, first, second, **options):
    loss, *gradients = all_three(backend, kind, first, second, **options)
    dtype = np.result_type(*(compute_dtype_for(boxes.dtype) for boxes in (first, second)))
    assert_sums(loss, reference.iou_loss(kind, first, second, **options), dtype)
    expected = reference.iou_loss_backward(kind, 1, first, second, **options)
    for gradient, wanted, boxes in zip(gradients, expected, (first, second), strict=True):
        assert_sums(gradient, wanted, boxes.dtype)


@each_kind
def test_a_loss_is_one_minus_its_overlap(backend, kind):
    overlaps = getattr(cuvision, f"{kind}_box_iou")(FIRST, SECOND).diagonal()
    np.testing.assert_allclose(backend.call(ops_of(kind)[0], FIRST, SECOND), 1 - overlaps, 0, 1e-6)


@each_kind
@pytest.mark.parametrize(
    ("dtype", "reduction"), list(zip(FLOATS, ["none", *REDUCTIONS], strict=True))
)
def test_the_references_values(backend, kind, dtype, reduction):
    assert_as_the_reference(
        backend, kind, FIRST.astype(dtype), SECOND, reduction=reduction, eps=0.1
    )


@pytest.mark.parametrize("kind", KINDS[:2])  # the complete loss holds its alpha constant
def test_the_gradients_are_the_finite_differences(backend, kind):
    boxes = np.float64([FIRST[:6], SECOND[:6]])
    total = lambda both: backend.call(ops_of(kind)[0], *both, "sum")
    gradients = all_three(backend, kind, *boxes, "sum")[1:]
    np.testing.assert_allclose(gradients, central_differences(total, boxes), atol=1e-8)


@each_kind
@pytest.mark.parametrize("eps", [0, 0.5])
def test_awkward_pairs(backend, kind, eps):
    pairs = np.float64(list(itertools.product(AWKWARD, repeat=2)))
    assert_as_the_reference(backend, kind, pairs[:, 0], pairs[:, 1], eps=eps)


@each_kind
def test_equal_boxes_have_no_loss_and_no_gradient(backend, kind):
    for result in all_three(backend, kind, FIRST, FIRST):
        np.testing.assert_allclose(result, 0, atol=3e-7)


@each_kind
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("eps", [0, 1e-7])
def test_all_finite_boxes_give_finite_results(backend, kind, dtype, eps):
    info = ml_dtypes.finfo(dtype)
    sizes = np.array([0, info.smallest_subnormal, info.tiny, 1e-3, 1, 5, info.max], np.float64)
    sizes = np.r_[sizes, np.sqrt(sizes)]
    boxes = np.random.default_rng(0).choice(np.r_[sizes, -sizes], (2, 3000, 4)).astype(dtype)
    boxes[1, :500] = boxes[0, :500]
    mean = backend.call(ops_of(kind)[0], *boxes, "mean", eps)
    for result in (mean, *all_three(backend, kind, *boxes, eps=eps)):
        assert np.isfinite(result.astype(np.float64)).all()


@each_kind
@pytest.mark.parametrize(("dtype", "scale"), [("f4", 2.0**100), ("f8", 2.0**900)])
def test_huge_boxes_give_the_values_of_small_ones(backend, kind, dtype, scale):
    first, second = FIRST.astype(dtype), SECOND.astype(dtype)
    loss, *gradients = all_three(backend, kind, first * scale, second * scale)
    expected = all_three(backend, kind, first, second)
    np.testing.assert_allclose(loss, expected[0], atol=1e-6)
    np.testing.assert_allclose(np.multiply(gradients, scale), expected[1:], atol=1e-6)


@pytest.mark.parametrize("scale", [1e-20, 1])
def test_a_small_box_keeps_its_aspect_gradient_beside_a_huge_one(backend, scale):
    first, second = np.float32([1, 0, 2, 1]) * np.float32(scale), np.float32([0, 0, 2e18, 4e18])
    expected = reference.iou_loss_backward("complete", 1, first, second)[0]
    np.testing.assert_allclose(all_three(backend, "complete", first, second)[1], expected, 1e-5)


@each_kind
def test_a_box_that_is_not_finite_spoils_only_its_own_pair(backend, kind):
    first = FIRST.copy()
    first[3, 0], first[4, 3], first[5, 1] = NAN, INF, -INF
    spoilt, clean = (all_three(backend, kind, boxes, SECOND) for boxes in (first, FIRST))
    for result, expected in zip(spoilt, clean, strict=True):
        expected[3:6] = NAN
        np.testing.assert_array_equal(result, expected)


@each_kind
@pytest.mark.parametrize("shapes", [((4,), (4,)), ((45, 4), (4,)), ((9, 1, 4), (5, 4))])
def test_the_leading_axes_broadcast(backend, kind, shapes):
    first, second = (
        boxes.ravel()[: np.prod(shape)].reshape(shape)
        for boxes, shape in zip((FIRST, SECOND), shapes, strict=True)
    )
    assert_as_the_reference(backend, kind, first, second, reduction="mean")


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_no_boxes(backend, reduction):
    assert_as_the_reference(backend, "complete", FIRST[:0], SECOND[:1], reduction=reduction)
    assert cuvision.complete_box_iou_loss([], [], reduction).sum() == 0


def test_strides_change_no_bit_of_a_sum(backend):
    first, second = np.tile(FIRST, (3, 20, 1)), np.tile(SECOND, (3, 20, 1))
    expected = all_three(backend, "complete", first, second, "sum")
    for view in VIEWS.values():
        results = all_three(backend, "complete", view(first), view(second), "sum")
        for pair in zip(results, expected, strict=True):
            np.testing.assert_array_equal(*pair)


def test_wide_integers_are_exact(backend):
    far = np.array([[0, 0, 3, 2], [1, 0, 3, 3]]) + 2**40
    loss, gradient, _ = all_three(backend, "generalized", far[0], far[1])
    near = far - 2**40
    assert_sums(loss, reference.iou_loss("generalized", *near), np.float32)
    assert_sums(gradient, reference.iou_loss_backward("generalized", 1, *near)[0], np.float32)


def test_only_the_gradient_asked_for(backend):
    for name, other in itertools.permutations(["boxes1", "boxes2"]):
        record = backend.call(
            cuvision.distance_box_iou_loss_backward, 1, FIRST, SECOND, "sum", wrt=name
        )
        expected = all_three(backend, "distance", FIRST, SECOND)[int(name[-1])]
        assert getattr(record, other) is None
        np.testing.assert_array_equal(getattr(record, name), expected)


@each_kind
@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"boxes1": noise(45, 5)}, ValueError, r"boxes1 must be \[\.\.\., 4\]"),
        (
            {"boxes2": SECOND[:7]},
            ValueError,
            "the leading axes of boxes1 and boxes2 must broadcast",
        ),
        ({"eps": -1}, ValueError, "eps must be finite and at least 0"),
        ({"reduction": None}, TypeError, "reduction must be one of"),
    ],
)
def test_bad_input(backend, kind, changes, error, message):
    arguments = {"boxes1": FIRST, "boxes2": SECOND} | changes
    assert_refused(backend, ops_of(kind)[0], arguments, error, message)
    assert_refused(backend, ops_of(kind)[1], {"grad_output": noise(45)} | arguments, error, message)

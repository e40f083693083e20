import math

import numpy as np
import pytest

from cuvision import sigmoid_focal_loss, sigmoid_focal_loss_backward
from cuvision._core.dtypes import compute_dtype_for
from tests.ops.losses.reference import losses as reference
from tests.support.derivatives import central_differences
from tests.support.helpers import FLOATS, INF, NAN, VIEWS, assert_refused, assert_sums, noise

LOGITS, TARGETS = noise(3, 50, 21) * 8, (noise(3, 50, 21, seed=1) > 0.8).astype(np.float32)
GAMMAS = 0, 0.25, 1, 2, 3.5


def both(backend, *arguments, grads=1, **options):
    loss = backend.call(sigmoid_focal_loss, *arguments, **options)
    grads = np.full(loss.shape, grads, np.float32)
    return loss, backend.call(sigmoid_focal_loss_backward, grads, *arguments, **options)


def test_known_values(backend):
    loss, gradient = both(backend, np.zeros(2), np.array([1.0, 0]))
    np.testing.assert_allclose(loss, np.array([0.25, 0.75]) * math.log(2) / 4)
    np.testing.assert_allclose(gradient, np.array([-0.25, 0.75]) * (0.5 + math.log(2)) / 4)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
def test_the_references_values(backend, dtype, reduction):
    arguments = LOGITS.astype(dtype), TARGETS
    loss, gradient = both(backend, *arguments, reduction=reduction)
    expected = reference.sigmoid_focal_loss(*arguments, reduction=reduction)
    assert_sums(loss, expected, compute_dtype_for(dtype))
    expected = reference.sigmoid_focal_loss_backward(1, *arguments, reduction=reduction)
    assert_sums(gradient, expected, dtype)


@pytest.mark.parametrize("gamma", GAMMAS)
def test_the_gradient_is_the_finite_difference(backend, gamma):
    logits, targets = noise(12, dtype="f8") * 5, np.tile([0, 1, 0.3], 4)
    total = lambda x: backend.call(sigmoid_focal_loss, x, targets, 0.4, gamma, "sum")
    gradient = backend.call(sigmoid_focal_loss_backward, 1, logits, targets, 0.4, gamma, "sum")
    np.testing.assert_allclose(gradient, central_differences(total, logits), atol=1e-8)


@pytest.mark.parametrize("gamma", GAMMAS)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_extreme_logits_give_finite_and_right_values(backend, dtype, gamma):
    sizes = np.array([1e4, 800, 104, 88, 87, 20, 0])
    logits = np.tile(np.r_[sizes, -sizes], (3, 1)).astype(dtype)
    targets = np.broadcast_to(np.float32([[0], [1], [0.25]]), logits.shape)
    loss, gradient = both(backend, logits, targets, gamma=gamma)
    expected = reference.sigmoid_focal_loss(logits, targets, gamma=gamma)
    np.testing.assert_allclose(loss, expected, 1e-5, 1e-30)
    expected = reference.sigmoid_focal_loss_backward(1, logits, targets, gamma=gamma)
    assert_sums(gradient, expected, dtype)


@pytest.mark.parametrize("gamma", [0, 0.5, 2])
def test_easy_examples_keep_their_relative_accuracy(backend, gamma):
    logits, targets = np.float32([-25, -17, -9, 9, 17, 25]), np.float32([0, 0, 0, 1, 1, 1])
    loss, gradient = both(backend, logits, targets, gamma=gamma)
    np.testing.assert_allclose(
        loss, reference.sigmoid_focal_loss(logits, targets, 0.25, gamma), 1e-5
    )
    expected = reference.sigmoid_focal_loss_backward(1, logits, targets, 0.25, gamma)
    np.testing.assert_allclose(gradient, expected, 1e-5)


@pytest.mark.parametrize("gamma", [0, 0.5, 2])
def test_masked_logits_cost_nothing_and_nan_is_kept(backend, gamma):
    logits = np.float32([-INF, INF, INF, -INF, NAN, NAN, 1])
    loss, gradient = both(backend, logits, np.float32([0, 1, 0, 1, 0, 1, NAN]), gamma=gamma)
    np.testing.assert_array_equal(loss, [0, 0, INF, INF, NAN, NAN, NAN])
    np.testing.assert_array_equal(gradient, [0, 0, 0.75, -0.25, NAN, NAN, NAN])


@pytest.mark.parametrize("gamma", [1, 2, 3, 1.5])
def test_targets_outside_zero_to_one_follow_the_formula(backend, gamma):
    arguments = np.array([-3.0, 3]), np.array([-1.0, 2]), 0.25, gamma
    loss, gradient = both(backend, *arguments)
    np.testing.assert_allclose(loss, reference.sigmoid_focal_loss(*arguments))
    np.testing.assert_allclose(gradient, reference.sigmoid_focal_loss_backward(1, *arguments))


@pytest.mark.parametrize("reduction", ["none", "sum"])
def test_strides_and_the_targets_dtype_change_no_bit(backend, reduction):
    expected = both(backend, LOGITS, TARGETS, reduction=reduction)
    others = [(view(LOGITS), TARGETS) for view in VIEWS.values()]
    others += [(LOGITS, VIEWS["gapped"](TARGETS.astype(kind))) for kind in ("?", "u1", "i8", "f8")]
    for arguments in others:
        for pair in zip(both(backend, *arguments, reduction=reduction), expected, strict=True):
            np.testing.assert_array_equal(*pair, strict=True)


def test_five_axes_that_do_not_merge(backend):
    logits = VIEWS["gapped"](noise(2, 3, 2, 3, 5))
    loss, gradient = both(backend, logits, logits > 0)
    assert_sums(loss, reference.sigmoid_focal_loss(logits, logits > 0), np.float32)
    assert_sums(gradient, reference.sigmoid_focal_loss_backward(1, logits, logits > 0), np.float32)


def test_a_long_sum_is_accurate(backend, monkeypatch):
    if backend.is_gpu:  # so that each block takes many tiles
        monkeypatch.setattr("cuvision._ops.losses.gpu.sums._MAX_PARTS", 7)
    count = 100_003 if backend.is_gpu else 30_000_001
    zeros = np.broadcast_to(np.float32(0), count)
    mean = backend.call(sigmoid_focal_loss, zeros, zeros, reduction="mean")
    np.testing.assert_allclose(mean, 0.75 * math.log(2) / 4, 2e-6)


def test_a_mean_does_not_overflow_where_the_sum_would(backend):
    logits = np.full(5000, 3e38, np.float32)
    mean = backend.call(sigmoid_focal_loss, logits, logits < 0, reduction="mean")
    np.testing.assert_allclose(mean, 0.75 * 3e38, 2e-6)


@pytest.mark.parametrize("shape", [(0, 80), (), (1,)])
@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
def test_no_elements_and_one(backend, shape, reduction):
    arguments = np.ones(shape, np.float32), np.zeros(shape, np.float32)
    loss, gradient = both(backend, *arguments, reduction=reduction)
    assert_sums(loss, reference.sigmoid_focal_loss(*arguments, reduction=reduction), np.float32)
    assert_sums(gradient, reference.sigmoid_focal_loss_backward(1, *arguments), np.float32)


def test_the_gradient_of_a_sum_may_be_any_number_and_may_change(backend):
    arrays = backend.put([LOGITS, TARGETS])
    expected = reference.sigmoid_focal_loss_backward(1, LOGITS, TARGETS)
    for scale in (2, 0.5, 0.25, np.float32(3), np.array(-2.0), backend.put(np.array(4, "f2"))):
        gradient = sigmoid_focal_loss_backward(scale, *arrays, reduction="sum")
        assert_sums(backend.get(gradient), expected * float(scale), np.float32)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"targets": TARGETS[..., 0]}, ValueError, r"targets must have .* == arange\(classes\)"),
        ({"targets": TARGETS[0]}, ValueError, r"targets must have the shape .* \(50, 21\)$"),
        ({"inputs": LOGITS > 0}, TypeError, "inputs must hold integers or floats"),
        ({"alpha": 1.5}, ValueError, "alpha must be between 0 and 1, or -1"),
        ({"alpha": None}, TypeError, "alpha must be a number"),
        ({"gamma": -1}, ValueError, "gamma must be finite and at least 0"),
        ({"gamma": NAN}, ValueError, "gamma must be finite"),
        ({"reduction": "avg"}, ValueError, "reduction must be one of 'none', 'mean', 'sum'"),
    ],
)
def test_bad_input(backend, changes, error, message):
    arguments = {"inputs": LOGITS, "targets": TARGETS} | changes
    assert_refused(backend, sigmoid_focal_loss, arguments, error, message)
    arguments = {"grad_output": LOGITS} | arguments
    assert_refused(backend, sigmoid_focal_loss_backward, arguments, error, message)


@pytest.mark.parametrize(("grads", "reduction"), [(1.0, "none"), (LOGITS, "sum")])
def test_a_gradient_of_the_wrong_shape(backend, grads, reduction):
    arguments = {"grad_output": grads, "inputs": LOGITS, "targets": TARGETS, "reduction": reduction}
    message = "grad_output must have the shape of the forward's result"
    assert_refused(backend, sigmoid_focal_loss_backward, arguments, ValueError, message)

import numpy as np
import pytest

import cuvision
from cuvision import nn
from tests.ops.normalization.helpers import batch_norm_operands, check_batch_norm
from tests.ops.normalization.reference.batch_norm import (
    batch_norm,
    batch_norm_gradients,
)
from tests.support import onnx_runtime
from tests.support.helpers import (
    FLOATS,
    LAYOUTS,
    VIEWS,
    assert_gradients,
    assert_refused,
    assert_sums,
    noise,
)

MODES = pytest.mark.parametrize("training", [False, True], ids=["inference", "training"])


@MODES
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "shape",
    [
        (9, 3),
        (4, 70, 3),
        (2, 1, 9, 11),
        (3, 8, 1, 1),
        (1, 37, 6, 8),
        (2, 4, 3, 5, 2),
        (2, 3, 200, 333),
    ],
    ids=str,
)
def test_any_rank(backend, training, layout, shape):
    check_batch_norm(backend, batch_norm_operands(shape), training, layout)


def test_the_reference_agrees_with_onnx_runtime_and_has_its_own_slopes():
    input, mean, variance, weight, bias = arguments = list(batch_norm_operands().values())
    expected = onnx_runtime.run("BatchNormalization", input, weight, bias, mean, variance)
    assert_sums(expected, batch_norm(*arguments), "f4")
    grads, step = noise(*input.shape), noise(*input.shape, dtype="f8", seed=2) * 1e-5
    ahead, behind = (batch_norm(input + move, *arguments[1:], True) for move in (step, -step))
    gradient = batch_norm_gradients(grads, *arguments, True)["input"]
    assert np.vdot(gradient, step) == pytest.approx(np.vdot(grads, ahead - behind) / 2)


@MODES
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_dtypes_which_autocast_leaves_alone(backend, training, layout, dtype):
    with cuvision.autocast():
        check_batch_norm(backend, batch_norm_operands((3, 8, 4, 7), dtype), training, layout)
    if dtype.itemsize == 2:
        check_batch_norm(backend, batch_norm_operands((3, 8, 4, 7), dtype, "f4"), training, layout)


@MODES
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("view", VIEWS)
def test_views(backend, training, layout, view):
    unwritten = dict.fromkeys(("running_mean", "running_var") * (training and view == "read-only"))
    check_batch_norm(
        backend, batch_norm_operands((3, 8, 4, 7)) | unwritten, training, layout, VIEWS[view]
    )


@MODES
@pytest.mark.parametrize("absent", [["weight"], ["bias"], ["weight", "bias"]])
def test_without_a_weight_or_a_bias(backend, training, absent):
    check_batch_norm(backend, batch_norm_operands() | dict.fromkeys(absent), training)


@MODES
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("dtype", "mean"), [("f4", 1e4), ("f4", -1e5), ("f8", 1e4)])
def test_a_mean_that_dwarfs_the_spread_costs_no_accuracy(backend, training, layout, dtype, mean):
    arguments = batch_norm_operands((4, 3, 50, 41), dtype)
    if dtype == "f8":  # few enough bits that the reference's own sums are exact
        arguments["input"] = noise(4, 3, 64, 32).astype("f2").astype(dtype)
    arguments["input"] += mean
    arguments["running_mean"] += mean
    check_batch_norm(backend, arguments, training, layout)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_an_outlier_in_the_first_place_costs_no_accuracy(backend, dtype):
    arguments = batch_norm_operands((1, 1, 200, 200), dtype)
    arguments["input"][0, 0, 0, 0] = 1e4
    check_batch_norm(backend, arguments, True)


def test_a_constant_channel_gives_its_bias_and_a_nan_spoils_only_its_own(backend):
    input, _, _, weight, bias = batch_norm_operands().values()
    input[:, 0], input[0, 1, 0, 0], input[2, 2, 1, 1] = 0.1, np.nan, np.inf
    result = backend.call(nn.batch_norm, input, None, None, weight, bias, True)
    assert_sums(result[:, 0], np.full((3, 4, 7), float(bias[0])), "f4")
    assert np.isnan(result[:, 1:3]).all()
    assert np.isfinite(result[:, 3:]).all()


def test_an_infinite_pixel_makes_its_running_mean_infinite(backend):
    input = np.float32([[1, np.inf, 2, 3], [-np.inf, 1, 2, 3], [1, 2, 3, 6]]).reshape(1, 3, 2, 2)
    mean, variance = backend.put([np.zeros(3, "f4"), np.ones(3, "f4")])
    nn.batch_norm(backend.put(input), mean, variance, training=True, momentum=0.5)
    assert backend.get(mean).tolist() == [np.inf, -np.inf, 1.5]


@MODES
@pytest.mark.parametrize("wrt", ["input", "weight", "bias"])
def test_wrt_with_a_grad_output_that_is_not_rounded(backend, training, wrt):
    arguments, grads = batch_norm_operands(dtype="f2", parameters="f4"), noise(3, 5, 4, 7)
    record = backend.call(nn.batch_norm_backward, grads, **arguments, training=training, wrt=wrt)
    expected = batch_norm_gradients(grads, *arguments.values(), training)
    assert_gradients(record, expected, {wrt: arguments[wrt]})


@MODES
@pytest.mark.parametrize("shape", [(0, 3, 2, 2), (2, 0, 2), (2, 3, 0)])
def test_empty_batches_leave_the_statistics_alone(backend, training, shape):
    arguments = batch_norm_operands(shape) | {"training": training}
    result = backend.call(nn.batch_norm, **arguments)
    record = backend.call(nn.batch_norm_backward, result, **arguments)
    assert result.shape == record.input.shape == shape
    assert record.weight.tolist() == record.bias.tolist() == [0] * shape[1]


def test_wider_statistics_keep_their_precision(backend):
    mean, variance = backend.put([np.array([1 / 3, 1e300]), np.array([0.1, 0.7])])
    nn.batch_norm(backend.put(noise(4, 2)), mean, variance, training=True, momentum=0)
    assert (mean.tolist(), variance.tolist()) == ([1 / 3, 1e300], [0.1, 0.7])


def test_big_endian_statistics_are_updated_where_they_are():
    mean, variance = np.zeros(1, ">f4"), np.ones(1, ">f8")
    nn.batch_norm(np.float32([[1], [5]]), mean, variance, training=True, momentum=0.5)
    assert (mean.item(), variance.item()) == (1.5, 4.5)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        *(
            ({name: noise(4)}, ValueError, rf"{name} must be \[5\]")
            for name in list(batch_norm_operands())[1:]
        ),
        ({"weight": noise(1, 5)}, ValueError, r"weight must be \[5\]"),
        ({"layout": "NHWC"}, ValueError, r"running_mean must be \[7\]"),
        ({"input": noise(5)}, ValueError, r"input must be \[N, C, ...\]"),
        ({"input": noise(3, 5).astype(int)}, TypeError, "input must be float16, "),
        (
            {"input": noise(1, 5, 1, 1), "training": True},
            ValueError,
            "input must have more than one value",
        ),
        (
            {"running_mean": None, "running_var": None},
            ValueError,
            "running_mean and running_var must",
        ),
        (
            {"running_var": None, "training": True},
            ValueError,
            "running_mean .* None for running_var",
        ),
        ({"eps": -1e-9}, ValueError, "eps must be finite and at least 0"),
        ({"eps": np.nan}, ValueError, "eps must be finite and at least 0"),
        ({"momentum": None}, TypeError, "momentum must be a number"),
        ({"momentum": np.inf}, ValueError, "momentum must be finite"),
        ({"training": "no"}, TypeError, "training must be True or False"),
    ],
)
def test_bad_input(backend, change, error, message):
    assert_refused(backend, nn.batch_norm, batch_norm_operands() | change, error, message)
    arguments = {"grad_output": noise(3, 5, 4, 7)} | batch_norm_operands() | change
    assert_refused(backend, nn.batch_norm_backward, arguments, error, message)


def test_statistics_that_cannot_be_updated_are_refused_before_either_is(backend):
    input, mean, _, weight, _ = backend.put(list(batch_norm_operands().values()))
    before = mean.tolist()
    cases = [
        ([1.0] * 5, TypeError, "running_var must be an array"),
        (backend.put(np.ones(5, int)), TypeError, "running_var must be float16, "),
        (mean, ValueError, "running_mean must not overlap running_var"),
        (weight, ValueError, "running_var must not overlap weight"),
        (
            backend.xp.broadcast_to(weight[:1].copy(), (5,)),
            ValueError,
            "running_var must (be writable|not be a broadcast)",
        ),
    ]
    for variance, error, message in cases:
        with pytest.raises(error, match=f"^batch_norm: {message}"):
            nn.batch_norm(input, mean, variance, weight, training=True)
    assert mean.tolist() == before

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cuvision
from cuvision import nn
from tests.ops.convolution.helpers import ALGORITHMS, check_conv2d, conv2d_operands
from tests.ops.convolution.reference.conv2d import conv2d, conv2d_gradients
from tests.support import onnx_runtime
from tests.support.helpers import (
    FLOATS,
    LAYOUTS,
    VIEWS,
    Backend,
    assert_gradients,
    assert_refused,
    assert_sums,
    broadcast,
    in_layout,
    noise,
)
from tests.support.strategies import pairs


@st.composite
def convolutions(draw):
    kernel, stride, dilation = draw(
        st.one_of(
            st.just(((3, 3), (1, 1), (1, 1))),
            st.tuples(st.just((1, 1)), pairs(1, 2), st.just((1, 1))),
            st.tuples(pairs(1, 4), pairs(1, 4), pairs(1, 3)),
        )
    )
    padding = draw(st.tuples(*[st.integers(0, 4)] * 4) | st.just((0,) * 4))
    size = [
        max((kernel[axis] - 1) * dilation[axis] + 1 - sum(padding[axis::2]), 1) + spare
        for axis, spare in enumerate(draw(pairs(0, 9)))
    ]
    channels = st.tuples(
        st.sampled_from([1, 3, 8, 20]), st.sampled_from([1, 2, 8, 17]), st.integers(1, 3)
    )
    channels = draw(channels | st.tuples(st.just(1), st.just(1), st.sampled_from([5, 8, 35])))
    arguments = conv2d_operands(*channels, size, kernel, batch=draw(st.integers(1, 2)))
    if draw(st.booleans()):
        arguments["bias"] = None
    return arguments | {"stride": stride, "padding": padding, "dilation": dilation}


@given(arguments=convolutions(), layout=st.sampled_from(LAYOUTS))
def test_every_listed_algorithm_and_combination_is_right(backend, arguments, layout):
    given = arguments | {"input": in_layout(arguments["input"], layout), "layout": layout}
    listed = nn.conv2d_algorithms(**{name: a for name, a in given.items() if name != "bias"})
    expected = conv2d(**arguments)
    for algo in (*listed.forward, "auto"):
        assert_sums(backend.call(nn.conv2d, **given, algo=algo), in_layout(expected, layout), "f4")
    grads = noise(*expected.shape)
    gradients = conv2d_gradients(grads, **arguments)
    for of_input, of_weight in itertools.product(listed.input, listed.weight):
        chosen = {"algo_input": of_input, "algo_weight": of_weight}
        record = backend.call(nn.conv2d_backward, in_layout(grads, layout), **given, **chosen)
        assert_gradients(record, gradients, arguments, layout)
    for algo in set(ALGORITHMS) - set(listed.forward):
        with pytest.raises(nn.UnsupportedAlgorithm):
            backend.call(nn.conv2d, **given, algo=algo)


def test_the_reference_agrees_with_onnx_runtime_and_its_gradients_are_adjoint():
    arguments = conv2d_operands(3, 2, 2, kernel=(2, 3)) | {
        "stride": (2, 1),
        "padding": (1, 0, 2, 3),
        "dilation": (1, 2),
    }
    input, weight, bias = list(arguments.values())[:3]
    settings = {"group": 2, "strides": [2, 1], "pads": [1, 0, 2, 3], "dilations": [1, 2]}
    assert_sums(
        onnx_runtime.run("Conv", input, weight, bias, **settings), conv2d(**arguments), "f4"
    )
    linear = conv2d(**arguments | {"bias": None})
    grads = noise(*linear.shape)
    gradients = conv2d_gradients(grads, **arguments)
    for name in ("input", "weight"):
        assert np.vdot(gradients[name], arguments[name]) == pytest.approx(np.vdot(grads, linear))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_dtypes(backend, dtype, layout):
    for algo in ALGORITHMS:
        check_conv2d(
            backend, conv2d_operands(8, 8, dtype=dtype) | {"padding": 1}, algo, layout=layout
        )
    check_conv2d(backend, conv2d_operands(1, 1, 8, dtype=dtype), "direct", layout=layout)
    check_conv2d(
        backend, conv2d_operands(8, 5, kernel=(1, 1), dtype=dtype, batch=1), "gemm", layout=layout
    )


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_views(backend, view, layout):
    for algo in ALGORITHMS:
        check_conv2d(
            backend, conv2d_operands(4, 4, 2) | {"padding": 1}, algo, layout=layout, view=view
        )
    check_conv2d(backend, conv2d_operands(1, 1, 8), "direct", layout=layout, view=view)
    check_conv2d(backend, conv2d_operands(kernel=(1, 1), batch=1), "gemm", layout=layout, view=view)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("limit", [1, 3000, 20_000, 50_000])
def test_blocks_of_any_size(backend, monkeypatch, layout, limit):
    """Single pixels, parts of rows, rows, and some of the images."""
    for name in ("CPU", "GPU"):
        monkeypatch.setattr(f"cuvision._ops.convolution.blocked_matmul.{name}_BUFFER_BYTES", limit)
    monkeypatch.setattr("cuvision._cpu.windows._BLOCK_BYTES", limit // 8)
    for algo in ALGORITHMS:
        check_conv2d(
            backend,
            conv2d_operands(size=(5, 6), batch=3) | {"padding": (4, 1, 0, 3)},
            algo,
            layout=layout,
        )
    check_conv2d(
        backend,
        conv2d_operands(1, 1, 40, (9, 6)) | {"stride": 2, "padding": 3},
        "direct",
        "gemm",
        layout=layout,
    )


@pytest.mark.parametrize("stride", [1, 2, 3])
@pytest.mark.parametrize("dilation", [1, 2, 30])
def test_depthwise_on_wide_planes(backend, stride, dilation):
    settings = {"stride": stride, "dilation": dilation, "padding": (dilation, 2 * dilation + 1)}
    check_conv2d(backend, conv2d_operands(1, 1, 3, (6, 101), (3, 4)) | settings, "direct")


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("side", [3, 5, 7])
def test_square_depthwise_filters_in_several_bands(backend, monkeypatch, layout, side):
    monkeypatch.setattr("cuvision._cpu.row_bands._SLAB_BYTES", 1)
    for stride, dilation in [(1, 1), (2, 2), (2, 1)]:
        settings = {"stride": stride, "dilation": dilation, "padding": side // 2}
        arguments = conv2d_operands(1, 1, 5, (47, 43), (side, side), batch=1) | settings
        check_conv2d(backend, arguments, "direct", layout=layout)


@pytest.mark.parametrize("channels", [3, 8, 150])
@pytest.mark.parametrize("kernel", [(3, 3), (2, 5), (7, 1)])
def test_channels_last_depthwise_filters_in_several_strips(channels, kernel):
    for stride, dilation in [(1, 1), (2, 2), (2, 1)]:
        settings = {"stride": stride, "dilation": dilation, "padding": (2, 3)}
        arguments = conv2d_operands(1, 1, channels, (13, 45), kernel, batch=1) | settings
        check_conv2d(Backend(np), arguments, "direct", layout="NHWC")


@pytest.mark.parametrize("stride", [1, 3])
@pytest.mark.parametrize("axis", [0, 1], ids=["column", "row"])
def test_a_long_filter_on_a_long_signal(backend, monkeypatch, axis, stride):
    for module in ("depthwise", "gradient_blocks"):
        monkeypatch.setattr(f"cuvision._ops.convolution.cpu.{module}.MAX_COLUMNS", 100)
    size, kernel, padding = (np.roll(pair, axis).tolist() for pair in [(999, 1), (41, 1), (20, 0)])
    arguments = conv2d_operands(1, 1, 2, size, kernel) | {"stride": stride, "padding": padding}
    check_conv2d(backend, arguments, "direct")


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("limit", [1, 100, 1000])
def test_long_sums_and_products_are_taken_in_parts(monkeypatch, layout, limit):
    monkeypatch.setattr("cuvision._ops.convolution.cpu.gradient_blocks._BLOCK_ELEMENTS", limit)
    monkeypatch.setattr("cuvision._ops.convolution.cpu.matmul._MOST_TERMS", 100 * limit)
    for channels in [(7, 5, 2), (1, 1, 3)]:
        arguments = conv2d_operands(*channels, (6, 19)) | {"padding": 1}
        for algo in ("direct", "gemm"):
            check_conv2d(Backend(np), arguments, algo, layout=layout)
    check_conv2d(Backend(np), conv2d_operands(8, 5, 1, (16, 16), (1, 1)), "gemm", layout=layout)


@pytest.mark.parametrize("inputs", [1, 2])
@pytest.mark.parametrize("size", [(3, 3), (4, 5), (5, 11)])
def test_images_broadcast_along_their_rows(backend, inputs, size):
    arguments = conv2d_operands(inputs, inputs, 32, size)
    arguments["input"][:] = arguments["input"][..., :1]
    check_conv2d(backend, arguments, "direct", layout="NHWC", view=lambda a: broadcast(a, np.copy))


@pytest.mark.parametrize(("inputs", "outputs"), [(11, 7), (6, 19)])
@pytest.mark.parametrize("width", [13, 107])
def test_direct_kernels_count_each_column_and_channel_once(backend, inputs, outputs, width):
    for settings in ({"padding": 1}, {"padding": (1, 9), "dilation": (1, 5), "stride": 2}):
        check_conv2d(
            backend, conv2d_operands(inputs, outputs, 2, (3, width), batch=1) | settings, "direct"
        )


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("inputs", "outputs", "groups"), [(131, 37, 1), (16, 32, 2), (3, 5, 1)])
def test_winograd_on_the_cpu_gives_the_same_bits_however_it_is_cut(
    monkeypatch, layout, inputs, outputs, groups
):
    arguments = conv2d_operands(inputs, outputs, groups, (13, 30)) | {"padding": (1, 5, 0, 2)}
    expected = in_layout(conv2d(**arguments), layout)
    arguments |= {"input": in_layout(arguments["input"], layout), "layout": layout}
    whole = nn.conv2d(**arguments, algo="winograd")
    assert_sums(whole, expected, "f4")
    module = "cuvision._ops.convolution.cpu.winograd_fused"
    monkeypatch.setattr(f"{module}._BLOCK_BYTES", 1)
    for tiles, threads in [(1, 1), (7, 2), (20, 5), (100, 2), (100, 7)]:
        monkeypatch.setattr(f"{module}._MIN_TILES", tiles)
        monkeypatch.setattr(f"{module}.threads_for", lambda cost, threads=threads: threads)
        np.testing.assert_array_equal(nn.conv2d(**arguments, algo="winograd"), whole)


def test_strides_dilations_and_paddings_far_beyond_the_image(backend):
    for settings in (
        {"stride": 10**9},
        {"dilation": 10**8, "padding": 10**8},
        {"stride": 10**8, "padding": 10**8},
    ):
        for channels in ((3, 2, 1), (1, 1, 3)):
            for algo in ("direct", "gemm"):
                check_conv2d(backend, conv2d_operands(*channels) | settings, algo)


@pytest.mark.parametrize(
    ("padding", "sides"), [("same", (1, 2, 2, 2)), ("valid", 0), ([2], 2), ((1, 2), (1, 2, 1, 2))]
)
def test_forms_of_padding(backend, padding, sides):
    arguments = conv2d_operands(kernel=(4, 3)) | {"dilation": (1, 2)}
    result = backend.call(nn.conv2d, **arguments, padding=padding)
    assert_sums(result, conv2d(**arguments, padding=sides), "f4")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_one_image_needs_no_batch_axis_and_lists_take_its_dtype(backend, layout):
    input, weight, bias, _ = conv2d_operands(batch=1).values()
    input = in_layout(input, layout)
    batched = backend.call(nn.conv2d, input, weight, bias, layout=layout)
    result = backend.call(nn.conv2d, input[0], weight.tolist(), bias.tolist(), layout=layout)
    np.testing.assert_array_equal(result, batched[0], strict=True)
    record = backend.call(nn.conv2d_backward, result, input[0], weight, layout=layout)
    whole = backend.call(nn.conv2d_backward, batched, input, weight, layout=layout)
    np.testing.assert_array_equal(record.input, whole.input[0], strict=True)


@pytest.mark.parametrize(
    "shape", [(0, 3, 4, 5, 5), (2, 0, 4, 5, 5), (2, 3, 0, 5, 5), (2, 3, 4, 0, 5)]
)
def test_empty_arrays(backend, shape):
    batch, inputs, outputs, *size = shape
    arguments = conv2d_operands(inputs, outputs, 1, size, batch=batch) | {"padding": 2}
    result = backend.call(nn.conv2d, **arguments)
    expected = np.zeros((batch, outputs, size[0] + 2, 7)) + arguments["bias"][:, None, None]
    assert_sums(result, expected, "f4")
    record = backend.call(nn.conv2d_backward, result, **arguments)
    zeros = {name: np.zeros(arguments[name].shape) for name in ("input", "weight")}
    assert_gradients(record, zeros | {"bias": expected.sum((0, 2, 3))}, arguments)


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_a_nan_spoils_its_windows_or_with_winograd_their_tiles(backend, algo):
    arguments = conv2d_operands(size=(14, 14))
    arguments["input"][1, 2, 6, 7] = np.nan
    is_spoiled = np.isnan(backend.call(nn.conv2d, **arguments, algo=algo))
    expected = np.isnan(conv2d(**arguments))
    assert is_spoiled[expected].all()
    expected[1, :, 4:8, 4:8] |= algo == "winograd"
    assert not is_spoiled[~expected].any()


@pytest.mark.parametrize("dtype", FLOATS[:2], ids=str)
@pytest.mark.parametrize("algo", ALGORITHMS)
def test_halves_are_summed_in_float32(backend, dtype, algo):
    """A float16 sum of ones stops at 2,048, and a bfloat16 one at 256."""
    ones = np.ones((1, 512, 3, 3), dtype)
    assert backend.call(nn.conv2d, ones, ones, algo=algo).item() == 4608
    grads, weight = np.ones((1, 4096, 1, 1), dtype), np.ones((4096, 1, 3, 3), dtype)
    record = backend.call(nn.conv2d_backward, grads, ones[:, :1], weight, algo_input=algo)
    assert (record.input == 4096).all()
    image = np.ones((1, 1, 66, 66), dtype)
    record = backend.call(
        nn.conv2d_backward, image[..., 2:, 2:], image, ones[:, :1], [0], algo_weight=algo
    )
    assert (record.weight.tolist(), record.bias.tolist()) == ([[[[4096] * 3] * 3]], [4096])


@pytest.mark.parametrize("half", FLOATS[:2], ids=str)
def test_autocast_rounds_the_operands_and_gradients_keep_their_arguments_dtypes(backend, half):
    arguments = conv2d_operands(8, 8)
    arguments["input"] = arguments["input"].astype(np.float16)
    rounded = arguments | {
        name: arguments[name].astype(half) for name in ("input", "weight", "bias")
    }
    with cuvision.autocast(half):
        result = backend.call(nn.conv2d, **arguments)
        record = backend.call(nn.conv2d_backward, result, **arguments)
        check_conv2d(backend, conv2d_operands(8, 8, dtype="f8"), "gemm")
    np.testing.assert_array_equal(result, backend.call(nn.conv2d, **rounded), strict=True)
    assert_gradients(record, conv2d_gradients(result, **rounded), arguments)


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_a_half_convolutions_grad_output_is_not_rounded(backend, algo):
    arguments = conv2d_operands(8, 8, dtype="f2")
    grads = np.full((2, 8, 5, 8), 1 + 2**-12)
    grads[1] = -1
    arguments["input"][:] = arguments["input"][0] / 8  # so that no partial sum passes 1
    record = backend.call(nn.conv2d_backward, grads, **arguments, algo_weight=algo)
    assert_gradients(record, conv2d_gradients(grads, **arguments), arguments)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_pointwise_input_gradient_takes_grads_beyond_float16s_range(backend, layout):
    input, weight = np.ones((1, 2, 2, 2), "f2"), np.full((2, 2, 1, 1), 2**-10, "f2")
    record = backend.call(
        nn.conv2d_backward, np.full(input.shape, 2.0**17), input, weight, layout=layout
    )
    assert (record.input == 256).all()


@pytest.mark.parametrize("groups", [1, 2])
def test_float16_products_may_pass_its_range(backend, groups):
    input = np.full((2, 2 * groups, 16, 16), 300, "f2")
    for outputs in (1, 2):
        weight = np.tile(np.float16([300, -299])[:, None, None], (outputs * groups, 1, 1, 1))
        for images in (input, input[:1, :, :1, :1]):
            assert (
                backend.call(nn.conv2d, images, weight, groups=groups, algo="gemm") == 300
            ).all()


@pytest.mark.parametrize("wrt", ["input", ("weight",), ["bias", "input"]])
def test_wrt(backend, wrt):
    arguments, grads = conv2d_operands(), noise(2, 6, 5, 8)
    record = backend.call(nn.conv2d_backward, grads, **arguments, wrt=wrt)
    wanted = {name: array for name, array in arguments.items() if name in wrt}
    assert_gradients(record, conv2d_gradients(grads, **arguments), wanted)


@pytest.mark.parametrize(
    ("arguments", "on_the_cpu", "on_a_gpu"),
    [
        (conv2d_operands(1, 1, 8), "direct", "direct"),
        (conv2d_operands(4, 4, 2), "direct", "direct"),
        (conv2d_operands(32, 32, size=(22, 22)), "direct", "gemm"),
        (conv2d_operands(32, 32, size=(22, 22), dtype="f2"), "direct", "gemm"),
        (conv2d_operands(3, 8, size=(9, 22)), "direct", "gemm"),
        (conv2d_operands(32, 32), "direct", "gemm"),
        (conv2d_operands(32, 32, batch=1), "gemm", "gemm"),
        (conv2d_operands(32, 32, 2), "direct", "gemm"),
    ],
)
def test_auto_gives_the_bits_of_the_algorithm_that_its_rule_names(
    backend, arguments, on_the_cpu, on_a_gpu
):
    bits = backend.call(nn.conv2d, **arguments).tobytes()
    algo = on_a_gpu if backend.is_gpu else on_the_cpu
    assert backend.call(nn.conv2d, **arguments, algo=algo).tobytes() == bits
    assert backend.call(nn.conv2d, **arguments, algo="winograd").tobytes() != bits


@pytest.mark.parametrize("outlier", [1e6, np.finfo(np.float32).min])
def test_by_default_a_pixel_changes_only_the_results_that_read_it(backend, outlier):
    """At a size that Winograd would do sooner."""
    images, weight = noise(1, 32, 28, 28), noise(32, 32, 3, 3) / 32
    grads = noise(1, 32, 26, 26)
    grads[..., 8:11, 8:11] = 0  # the results that read the outlier
    spoilt = images.copy()
    spoilt[0, 5, 10, 10] = outlier
    results = [backend.call(nn.conv2d, input, weight) for input in (images, spoilt)]
    np.testing.assert_array_equal(*(result * (grads != 0) for result in results))
    records = [backend.call(nn.conv2d_backward, grads, input, weight) for input in (images, spoilt)]
    np.testing.assert_array_equal(records[0].weight, records[1].weight)
    grads[0, 5, 9, 9] = outlier
    changes = backend.call(nn.conv2d_backward, grads, images, weight).input != records[0].input
    assert (
        np.argwhere(changes[0].any(axis=0)).tolist() == (np.argwhere(np.ones((3, 3))) + 9).tolist()
    )


def test_by_default_counts_are_exact(backend):
    mask, ones = np.float32(noise(1, 32, 28, 28) > 0.99), np.ones((32, 32, 3, 3), np.float32)
    np.testing.assert_array_equal(backend.call(nn.conv2d, mask, ones), conv2d(mask, ones))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("algo", ["direct", "gemm"])
@pytest.mark.parametrize(
    "window", [{"padding": 1}, {"padding": (0, 0, 1, 4), "stride": 2}], ids=str
)
@pytest.mark.parametrize("channels", [(5, 6, 1), (1, 1, 8), (2, 1, 1)], ids=str)
def test_an_infinite_factor_meets_the_paddings_zeros(backend, channels, window, algo, layout):
    arguments = conv2d_operands(*channels, size=(8, 40)) | window
    arguments["weight"][0, 0, 2, 2] = np.inf
    with np.errstate(invalid="ignore"):
        expected = conv2d(**arguments)
        grads = noise(*expected.shape)
        grads[0, -1, -1, -1] = -np.inf
        gradients = conv2d_gradients(grads, **arguments)
    assert np.isnan(expected[:, 0, -1]).all()
    assert np.isinf(expected[:, 0, 0, 0]).all()
    given = arguments | {"input": in_layout(arguments["input"], layout), "layout": layout}
    result = backend.call(nn.conv2d, **given, algo=algo)
    assert_sums(result, in_layout(expected, layout), np.float32)
    chosen = {"algo_input": algo, "algo_weight": algo}
    record = backend.call(nn.conv2d_backward, in_layout(grads, layout), **given, **chosen)
    assert_gradients(record, gradients, arguments, layout)


@pytest.mark.parametrize(
    "change", [{"stride": (1, 2)}, {"dilation": 2}, {"weight": noise(6, 5, 3, 1)}]
)
def test_an_algorithm_that_does_not_serve_is_refused_by_name(backend, change):
    arguments = conv2d_operands() | {"bias": None} | change
    grads = noise(*conv2d(**arguments).shape)
    for op, name, more in [
        (nn.conv2d, "algo", {}),
        (nn.conv2d_backward, "algo_input", {"grad_output": grads, "wrt": "weight"}),
        (nn.conv2d_backward, "algo_weight", {"grad_output": grads}),
    ]:
        message = f"{name}='winograd' needs a 3×3 .*; use 'direct' or 'gemm'$"
        assert_refused(
            backend, op, arguments | more | {name: "winograd"}, nn.UnsupportedAlgorithm, message
        )
    assert issubclass(nn.UnsupportedAlgorithm, ValueError)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"input": noise(7, 10)}, ValueError, r"input must be \[N, C, H, W\] or \[C, H, W\]"),
        ({"input": noise(2, 5, 7, 10).astype(int)}, TypeError, "input must be float16, "),
        ({"input": noise(2, 5, 2, 10)}, ValueError, "the kernel must fit the padded input"),
        ({"weight": noise(6, 5, 3)}, ValueError, r"weight must be \[O, I / groups, kh, kw\]"),
        ({"weight": noise(6, 5, 0, 3)}, ValueError, "weight must be .* at least 1"),
        (
            {"weight": noise(6, 4, 3, 3)},
            ValueError,
            "weight's second axis .* 5 channels, got 4 × 1",
        ),
        ({"weight": noise(6, 1, 3, 3), "groups": 5}, ValueError, "weight's first axis .* 5 groups"),
        ({"weight": noise(6, 5, 3, 3, dtype="f2")}, TypeError, "the operands must .*autocast"),
        ({"weight": None}, TypeError, "weight must be"),
        ({"bias": noise(6, dtype="f8")}, TypeError, "the operands must .*bias float64"),
        ({"bias": noise(5)}, ValueError, r"bias must be \[6\]"),
        ({"stride": 0}, ValueError, "stride must be at least 1"),
        ({"stride": 1.5}, TypeError, "stride must be an integer"),
        ({"dilation": (1, 1, 1)}, ValueError, r"dilation must be an integer or \(rows, columns\)"),
        ({"padding": -1}, ValueError, "padding must be at least 0"),
        ({"padding": (1, 1, 1)}, ValueError, "padding must be an integer, "),
        ({"padding": "full"}, ValueError, "padding must be .*'same' or 'valid'"),
        ({"padding": "same", "stride": 2}, ValueError, "padding='same' needs a stride of 1"),
        ({"padding": 2**29}, ValueError, r"the padded input .* under 2\*\*30"),
        ({"groups": 0}, ValueError, "groups must be at least 1"),
        ({"layout": "HWC"}, ValueError, "layout must be one of"),
    ],
)
def test_bad_input(backend, change, error, message):
    assert_refused(backend, nn.conv2d, conv2d_operands() | change, error, message)
    arguments = {"grad_output": noise(2, 6, 5, 8)} | conv2d_operands() | change
    assert_refused(backend, nn.conv2d_backward, arguments, error, message)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"grad_output": noise(2, 6, 5, 7)}, ValueError, "grad_output must have the shape"),
        ({"algo_input": "fft"}, ValueError, "algo_input must be one of 'auto', 'direct'"),
        ({"wrt": "mask"}, ValueError, "wrt must name"),
        ({"deterministic": "yes"}, TypeError, "deterministic must be True or False"),
    ],
)
def test_bad_input_to_the_backward(backend, change, error, message):
    arguments = {"grad_output": noise(2, 6, 5, 8)} | conv2d_operands() | change
    assert_refused(backend, nn.conv2d_backward, arguments, error, message)

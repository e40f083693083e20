import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cuvision
from cuvision import nn
from tests.ops.pooling.helpers import check_maxima, check_means
from tests.ops.pooling.reference.pool2d import (
    avg_pool2d,
    max_pool2d,
)
from tests.support import onnx_runtime
from tests.support.helpers import (
    FLOATS,
    LAYOUTS,
    VIEWS,
    Backend,
    assert_refused,
    assert_sums,
    noise,
)
from tests.support.strategies import pairs


@st.composite
def windows(draw, most_dilation):
    kernel, dilation = draw(pairs(1, 4)), draw(pairs(1, most_dilation))
    spans = [(taps - 1) * step + 1 for taps, step in zip(kernel, dilation, strict=True)]
    padding = tuple(draw(st.integers(0, span // 2)) for span in spans)
    spare = draw(st.integers(0, 5)), draw(st.sampled_from([0, 1, 4, 17, 70]))
    size = [max(spans[axis] - 2 * padding[axis], 1) + spare[axis] for axis in range(2)]
    input = noise(draw(st.integers(1, 2)), draw(st.sampled_from([1, 3, 8, 37])), *size)
    return input, kernel, draw(st.none() | pairs(1, 3)), padding, dilation, draw(st.booleans())


@given(window=windows(3), layout=st.sampled_from(LAYOUTS), is_special=st.booleans())
def test_maxima_of_any_window_with_ties_nans_and_infinities(backend, window, layout, is_special):
    input, *settings = window
    if is_special:
        input = np.float32([np.nan, np.inf, 1, 0, *[-np.inf] * 6])[((input + 1) * 4.99).astype(int)]
    check_maxima(backend, input, *settings, layout=layout)


@given(
    window=windows(1), layout=st.sampled_from(LAYOUTS), includes_pad=st.booleans(),
    divisor=st.sampled_from([None, None, 5, -2]),
)  # fmt: skip
def test_means_of_any_window(backend, window, layout, includes_pad, divisor):
    *given, _, ceil_mode = window
    check_means(backend, *given, ceil_mode, includes_pad, divisor, layout=layout)


@pytest.mark.parametrize("ceil_mode", [0, 1])
@pytest.mark.parametrize("size", [(5, 8), (6, 9)])
def test_the_references_agree_with_onnx_runtime(size, ceil_mode):
    input = noise(2, 3, *size)
    settings = {
        "kernel_shape": [2, 3],
        "strides": [2, 2],
        "pads": [1, 1] * 2,
        "ceil_mode": ceil_mode,
    }
    maxima, _ = max_pool2d(input, (2, 3), 2, 1, 1, ceil_mode)
    np.testing.assert_array_equal(onnx_runtime.run("MaxPool", input, **settings, opset=19), maxima)
    for counts in (0, 1):
        means = onnx_runtime.run(
            "AveragePool", input, **settings, count_include_pad=counts, opset=19
        )
        assert_sums(means, avg_pool2d(input, (2, 3), 2, 1, ceil_mode, counts), "f4")


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_dtypes_which_autocast_leaves_alone(backend, dtype, layout):
    with cuvision.autocast():
        for check in (check_maxima, check_means):
            check(backend, noise(2, 8, 5, 19, dtype=dtype), 3, 2, 1, layout=layout)


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_views(backend, view, layout):
    for check in (check_maxima, check_means):
        check(backend, noise(2, 8, 5, 19), 3, 2, 1, layout=layout, view=view)


@pytest.mark.parametrize("limit", [1, 1000, 5000])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_blocks_of_any_size(monkeypatch, layout, limit):
    monkeypatch.setattr("cuvision._cpu.windows._BLOCK_BYTES", limit)
    for check in (check_maxima, check_means):
        for window in [(3, 2, 1), (1, 3)]:
            check(Backend(np), noise(2, 40, 9, 7), *window, layout=layout)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("window", [((9, 41), 1, 0), (7, 3, 3)], ids=["global", "wide"])
def test_large_windows(backend, layout, window):
    input = noise(2, 6, 9, 41)
    check_means(backend, input, *window, layout=layout)
    input[0, 1, 4, 17] = np.nan
    check_maxima(backend, input, *window, layout=layout)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("window", [(9, 1, 4), ((11, 13), (2, 1), (0, 6)), (13, (2, 3), 5)])
@pytest.mark.parametrize("limit", [5000, 1 << 21])
def test_wide_windows_that_overlap(backend, monkeypatch, layout, window, limit):
    monkeypatch.setattr("cuvision._cpu.windows._BLOCK_BYTES", limit)
    input = noise(2, 9, 18, 24)
    for ceil_mode, includes_pad in [(False, True), (True, False)]:
        check_means(backend, input, *window, ceil_mode, includes_pad, layout=layout)
    input = input.round(1)  # for ties
    input[0, 0], input[0, 1, 4:7, 9], input[1, 2, :14] = -np.inf, np.nan, -np.inf
    for dilation in (1, (1, 2)):
        check_maxima(backend, input, *window, dilation, layout=layout)


@pytest.mark.parametrize("window", [(3, 2, 1), (2, 1, 1), ((5, 2), 3, 1)])
def test_planes_in_several_bands_and_tasks(monkeypatch, window):
    monkeypatch.setattr("cuvision._cpu.row_bands._SLAB_BYTES", 1)
    monkeypatch.setattr("cuvision._ops.pooling.cpu.pool_backward._PLANES_SIZE", 2 * 31 * 37)
    input = noise(2, 3, 31, 37)
    check_means(Backend(np), input, *window)
    input[0, :2, :9], input[1, 0, 20:, 5:] = -np.inf, np.nan
    check_maxima(Backend(np), input, *window)


@pytest.mark.parametrize("size", [(2, 4), (3, 3), (7, 7), (4, 4), (33, 35)])
@pytest.mark.parametrize("divisor", [None, 3])
def test_the_mean_of_whole_planes(backend, size, divisor):
    input = noise(2, 5, *size)
    input[0, 1, -1, -1], input[1, 2, 0, 0] = np.inf, np.nan
    for view in (np.asarray, lambda array: array[::-1, ::-1].copy()[::-1, ::-1]):
        check_means(backend, input, size, None, 0, False, True, divisor, view=view)


def test_a_dilated_window_that_misses_the_image_has_no_index_and_no_gradient(backend):
    arguments = noise(1, 1, 2, 2), 2, 1, 1, 3
    maxima, indices = backend.call(nn.max_pool2d, *arguments, return_indices=True)
    assert (maxima.item(), indices.item()) == (-np.inf, -1)
    assert not backend.call(nn.max_pool2d_backward, [[[[1]]]], *arguments).any()


@pytest.mark.parametrize("dtype", FLOATS[:2], ids=str)
def test_halves_are_summed_in_float32(backend, dtype):
    ones = np.ones((1, 1, 64, 64), dtype)
    assert backend.call(nn.avg_pool2d, ones, 64, divisor_override=1).item() == 4096
    peak = np.pad(ones[..., :1, :1], [(0, 0), (0, 0), (17, 17), (17, 17)])
    gradient = backend.call(nn.max_pool2d_backward, ones[..., :18, :18], peak, 18, 1)
    assert gradient[0, 0, 17, 17] == 324


@pytest.mark.parametrize("op", ["max_pool2d", "avg_pool2d"])
def test_one_image_an_empty_stride_and_empty_batches(backend, op):
    input, forward, backward = noise(2, 3, 4, 6), getattr(nn, op), getattr(nn, f"{op}_backward")
    result = backend.call(forward, input, 2)
    gradient = backend.call(backward, result, input, 2)
    for index in (1, np.s_[:0], np.s_[:, :0]):
        own = backend.call(forward, input[index], [2], [])
        np.testing.assert_array_equal(own, result[index], strict=True)
        np.testing.assert_array_equal(
            backend.call(backward, own, input[index], 2), gradient[index], strict=True
        )


BAD_FOR_BOTH = [
    ({"input": noise(4, 4)}, ValueError, r"input must be \[N, C, H, W\] or \[C, H, W\]"),
    ({"input": noise(1, 1, 4, 4).astype("u1")}, TypeError, "input must be float16, "),
    ({"input": noise(1, 1, 0, 4), "padding": 1}, ValueError, "input must have pixels"),
    ({"kernel_size": 0}, ValueError, "kernel_size must be at least 1"),
    ({"kernel_size": (2, 5)}, ValueError, "the kernel must fit the padded input"),
    ({"kernel_size": 2.0}, TypeError, "kernel_size must be an integer"),
    ({"stride": (1, 0)}, ValueError, "stride must be at least 1"),
    ({"padding": (0, 2)}, ValueError, "padding must be at most half the window"),
    ({"ceil_mode": "up"}, TypeError, "ceil_mode must be True or False"),
]


@pytest.mark.parametrize(
    ("op", "change", "error", "message"),
    [
        *((op, *case) for op in ("max_pool2d", "avg_pool2d") for case in BAD_FOR_BOTH),
        ("max_pool2d", {"dilation": 0}, ValueError, "dilation must be at least 1"),
        ("max_pool2d", {"return_indices": None}, TypeError, "return_indices must be True or False"),
        ("avg_pool2d", {"divisor_override": 0}, ValueError, "divisor_override must not be 0"),
        ("avg_pool2d", {"count_include_pad": 2}, TypeError, "count_include_pad must be True or"),
    ],
)
def test_bad_input(backend, op, change, error, message):
    arguments = {"input": noise(1, 1, 4, 4), "kernel_size": 2}
    backward = getattr(nn, f"{op}_backward")
    assert_refused(backend, getattr(nn, op), arguments | change, error, message)
    assert_refused(
        backend, backward, arguments | change | {"grad_output": noise(1, 1, 2, 2)}, error, message
    )
    assert_refused(
        backend,
        backward,
        arguments | {"grad_output": noise(1, 2, 2)},
        ValueError,
        "grad_output must",
    )

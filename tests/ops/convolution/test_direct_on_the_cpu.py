"""The tasks and the tiles of the CPU's direct kernels."""

import numpy as np
import pytest

from cuvision import nn
from tests.ops.convolution.helpers import check_conv2d, conv2d_operands
from tests.ops.convolution.reference.conv2d import conv2d, conv2d_gradients
from tests.support.helpers import (
    LAYOUTS,
    Backend,
    assert_gradients,
    assert_sums,
    in_layout,
    noise,
)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("inputs", "outputs", "groups"), [(7, 53, 1), (3, 21, 3), (4, 4, 20), (9, 150, 2)]
)
def test_direct_on_the_cpu_gives_the_same_bits_however_it_is_cut(
    monkeypatch, layout, inputs, outputs, groups
):
    arguments = conv2d_operands(inputs, outputs, groups, (5, 6), batch=9) | {"padding": 1}
    expected = in_layout(conv2d(**arguments), layout)
    arguments |= {"input": in_layout(arguments["input"], layout), "layout": layout}
    whole = nn.conv2d(**arguments, algo="direct")
    assert_sums(whole, expected, "f4")
    for cost, pixels in [(1, 1), (1, 500), (1000, 13), (5000, 100)]:
        monkeypatch.setattr("cuvision._ops.convolution.cpu.direct._TASK_COST", cost)
        monkeypatch.setattr("cuvision._ops.convolution.cpu.direct._LEAST_PIXELS", pixels)
        for limit in (0, 1 << 30):  # the threads share the filters, or arrange their own
            monkeypatch.setattr("cuvision._ops.convolution.cpu.direct._OWN_FILTERS_BYTES", limit)
            np.testing.assert_array_equal(nn.conv2d(**arguments, algo="direct"), whole)


@pytest.fixture(params=[32, 64], ids=["AVX2's tiles", "AVX-512's tiles"])
def either_tile(request, monkeypatch):
    """Either kind of tile runs on any processor, as LLVM splits vectors to fit."""
    monkeypatch.setattr("cuvision._cpu.simd.target._HAS_AVX512", request.param == 64)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "channels", [(3, 8, 2), (9, 3, 1), (5, 13, 1), (9, 30, 2), (10, 110, 1), (1, 1, 19)], ids=str
)
def test_direct_on_the_cpu_with_every_shape_of_tile(either_tile, channels, layout):
    for window in ({"padding": (1, 3, 0, 2)}, {"padding": 2, "stride": (2, 1), "dilation": 2}):
        arguments = conv2d_operands(*channels, (5, 75)) | window
        check_conv2d(Backend(np), arguments, "direct", layout=layout)


@pytest.mark.parametrize("dtype", ["f2", "f8"])
def test_rows_of_planes_with_few_outputs_give_the_bits_of_channels_last(either_tile, dtype):
    arguments = conv2d_operands(3, 4, 2, (5, 75), dtype=dtype) | {"padding": 1}
    planes = nn.conv2d(**arguments)
    assert_sums(planes, conv2d(**arguments), dtype)
    pixels = nn.conv2d(
        **arguments | {"input": in_layout(arguments["input"], "NHWC")}, layout="NHWC"
    )
    np.testing.assert_array_equal(pixels, in_layout(planes, "NHWC"))


def test_filters_too_long_for_one_pass_over_a_chunk(either_tile):
    arguments = conv2d_operands(250, 64, 1, (4, 5), batch=1) | {"padding": 1}
    check_conv2d(Backend(np), arguments, "direct")


@pytest.mark.parametrize("pixel", [(0, 9), (7, 9), (3, 0), (3, 39), (3, 9)], ids=str)
@pytest.mark.parametrize("channels", [(5, 6, 1), (1, 1, 8)], ids=str)
def test_an_infinite_gradient_meets_the_padding_on_each_side(channels, pixel):
    arguments = conv2d_operands(*channels, size=(8, 40)) | {"padding": 1}
    grads = noise(*conv2d(**arguments).shape)
    grads[0, 0][pixel] = np.inf
    with np.errstate(invalid="ignore"):
        gradients = conv2d_gradients(grads, **arguments)
    assert np.isnan(gradients["weight"]).any() == (pixel != (3, 9))
    record = nn.conv2d_backward(grads, **arguments, algo_input="direct", algo_weight="direct")
    assert_gradients(record, gradients, arguments)

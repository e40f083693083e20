"""Operands for the convolutions, and checks of their results and gradients."""

import numpy as np

import cuvision
from cuvision import nn
from tests.ops.convolution.reference.conv2d import conv2d, conv2d_gradients, taps_of
from tests.ops.convolution.reference.deform_conv2d import deform_conv2d, deform_conv2d_gradients
from tests.support.helpers import assert_gradients, assert_sums, in_layout, noise

ALGORITHMS = ("direct", "gemm", "winograd")


def conv2d_operands(
    inputs=5, outputs=6, groups=1, size=(7, 10), kernel=(3, 3), dtype="f4", batch=2
):
    return {
        "input": noise(batch, inputs * groups, *size, dtype=dtype),
        "weight": noise(outputs * groups, inputs, *kernel, dtype=dtype, seed=1),
        "bias": noise(outputs * groups, dtype=dtype, seed=2),
        "groups": groups,
    }


def product_slack(backend, dtype, expected):
    """A GPU's BLAS rounds float16 sums before the bias, which is at most 1, is added."""
    return 2.0**-11 * (np.abs(expected).max() + 1) * (backend.is_gpu and dtype == np.float16)


def check_conv2d(
    backend, arguments, forward, of_input=None, of_weight=None, layout="NCHW", view=None
):
    """The result and every gradient, from the algorithms named."""
    view, expected = view or np.asarray, conv2d(**arguments)
    dtype = arguments["input"].dtype
    laid_out = arguments | {"input": in_layout(arguments["input"], layout), "layout": layout}
    given = {name: view(a) if isinstance(a, np.ndarray) else a for name, a in laid_out.items()}
    slack = product_slack(backend, dtype, expected) * (forward in ("gemm", "auto"))
    result = backend.call(nn.conv2d, **given, algo=forward)
    assert_sums(result, in_layout(expected, layout), dtype, slack)

    grads = noise(*expected.shape, dtype=dtype, seed=3)
    chosen = {"algo_input": of_input or forward, "algo_weight": of_weight or forward}
    record = backend.call(nn.conv2d_backward, view(in_layout(grads, layout)), **given, **chosen)
    assert_gradients(record, conv2d_gradients(grads, **arguments), arguments, layout)


def deformable_operands(
    channels=6, groups=1, offset_groups=1, kernel=(3, 3), dtype="f4", size=(6, 7), **window
):
    """The offsets are in eighths, which every dtype holds, and some are whole."""
    window = {"stride": 1, "padding": 1, "dilation": 1} | window
    result_size = taps_of(size, kernel, **window)[0].shape[2:]
    samples = offset_groups * kernel[0] * kernel[1]
    return {
        "input": noise(2, channels, *size, dtype=dtype),
        "offset": (np.round(noise(2, 2 * samples, *result_size) * 24) / 8).astype(dtype),
        "weight": noise(2 * groups, channels // groups, *kernel, dtype=dtype),
        "bias": noise(2 * groups, dtype=dtype),
        "mask": noise(2, samples, *result_size, dtype=dtype, seed=1),
        **window,
    }


def sample_slack(backend, arguments):
    """A GPU stores float16 samples for its BLAS, which rounds the sums before the bias is added."""
    if not backend.is_gpu or arguments["input"].dtype != np.float16:
        return 0
    sizes = {name: np.abs(arguments[name]) for name in ("input", "weight", "mask")}
    return 2.0**-10 * deform_conv2d(**arguments | sizes | {"bias": None}).max()


def check_deformable(backend, arguments, layout="NCHW", view=np.asarray, **options):
    given = {"layout": layout}
    for name, value in arguments.items():
        is_image = name in ("input", "offset", "mask") and value is not None
        value = in_layout(value, layout) if is_image else value
        given[name] = view(value) if isinstance(value, np.ndarray) else value
    expected, dtype = deform_conv2d(**arguments), arguments["input"].dtype
    result = backend.call(cuvision.deform_conv2d, **given)
    assert_sums(result, in_layout(expected, layout), dtype, sample_slack(backend, arguments))
    grads = noise(*expected.shape, dtype=dtype)
    record = backend.call(
        cuvision.deform_conv2d_backward, view(in_layout(grads, layout)), **given, **options
    )
    assert_gradients(record, deform_conv2d_gradients(grads, **arguments), arguments, layout)

"""This family's rows in the shared tests. ``tests/support/cases.py`` describes the tables."""

from functools import partial

from cuvision import nn
from tests.ops.normalization.helpers import batch_norm_operands, check_batch_norm
from tests.ops.normalization.reference import batch_norm as normalised
from tests.support.cases import FEATURES, PIXELS, GpuCall, Kernel, both_ways, gradient
from tests.support.draws import layer_call
from tests.support.helpers import LAYOUTS, noise
from tests.support.variants import COMPUTE_NAMES, IMAGE_OPTIONS, channels_for, combinations


def _case(options):
    shape, dtype = (2, 3 * channels_for(options), 9, 11), options.get("DATA") or options["REAL"]
    return lambda gpu: check_batch_norm(gpu, batch_norm_operands(shape, dtype), True, "NHWC")


KERNELS = {
    "common/channel_sums": Kernel(combinations(**IMAGE_OPTIONS, WITH_GRADS=(1, 0)), _case),
    "normalization/batch_norm": Kernel(combinations(**IMAGE_OPTIONS, WITH_GRADS=(1, 0)), _case),
    "normalization/batch_norm_channels": Kernel(combinations(REAL=COMPUTE_NAMES), _case),
}

_STATISTIC, _TABLE_BYTES = noise(8) + 2, 4 * 8 * 4
GPU_CALLS = {
    "batch_norm": GpuCall(
        partial(nn.batch_norm, layout="NHWC"),
        PIXELS,
        _STATISTIC,
        _STATISTIC,
        counts=(2, 0, _TABLE_BYTES),
    ),
    "batch_norm-training": GpuCall(
        partial(nn.batch_norm, training=True), PIXELS, None, None, counts=(5, 0, _TABLE_BYTES)
    ),
    "batch_norm_backward": GpuCall(
        gradient(nn.batch_norm_backward, "input", training=True),
        noise(*PIXELS.shape) / 8,
        PIXELS,
        None,
        None,
    ),
}


def _normalise(layout):
    arguments = FEATURES, None, None, noise(96 if layout == "NCHW" else 100), None, True
    result = nn.batch_norm(*arguments, layout=layout)
    return result, nn.batch_norm_backward(result**3, *arguments, layout=layout)


THREADED = {f"batch_norm-{layout}": partial(_normalise, layout) for layout in LAYOUTS}


def _draw_batch_norm(_name, is_backward, draw):
    channels, training = draw.channels(), draw.flag()
    input = draw.data(draw.randint(2, 3), channels, draw.randint(3, 5), *draw.lengths(1, 23))
    spread = draw.numbers(channels, low=1, high=3, dtype=draw.dtype, special=0)
    mean, variance = (None, None) if training else (draw.data(channels), spread)
    arguments = {"input": input, "running_mean": mean, "running_var": variance}
    arguments |= {name: draw.data(channels) if draw.flag() else None for name in ("weight", "bias")}
    given, arguments = [*arguments.values(), training], arguments | {"training": training}
    if not is_backward:
        expected = lambda: {"input": normalised.batch_norm(*given)}
        return layer_call(draw, nn, "batch_norm", arguments, expected)
    grads = arguments["grad_output"] = draw.data(*input.shape)
    expected = partial(normalised.batch_norm_gradients, grads, *given)
    return layer_call(draw, nn, "batch_norm_backward", arguments, expected)


PROPERTIES = both_ways(_draw_batch_norm, "batch_norm")

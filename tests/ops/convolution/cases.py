"""This family's rows in the shared tests. ``tests/support/cases.py`` describes the tables."""

from functools import partial

import numpy as np

import cuvision
from cuvision import nn
from tests.ops.convolution.helpers import (
    ALGORITHMS,
    check_conv2d,
    check_deformable,
    conv2d_operands,
    deformable_operands,
)
from tests.ops.convolution.reference import conv2d as convolved
from tests.ops.convolution.reference import deform_conv2d as deformed
from tests.support.cases import FEATURES, PIXELS, GpuCall, Kernel, both_ways, gradient
from tests.support.draws import layer_call
from tests.support.helpers import noise
from tests.support.variants import (
    COMPUTE_NAMES,
    IMAGE_OPTIONS,
    SUM_OPTIONS,
    channels_for,
    combinations,
)


def _conv2d_case(algo, options):
    # With several groups, float16 would be widened.
    channels = channels_for(options), 3, 1 if options["DATA"] == "float16" else 2
    if options.get("DEPTHWISE"):
        channels = 1, 1, channels_for(options)
    arguments = conv2d_operands(*channels, (5, 7), dtype=options["DATA"]) | {"padding": 1}
    return lambda gpu: check_conv2d(gpu, arguments, algo, layout="NHWC")


def _deformable_case(options):
    arguments = deformable_operands(
        2 * channels_for(options), 1, 2, (1, 2), options["DATA"], (3, 4)
    )
    is_exact = bool(options.get("EXACT"))
    return lambda gpu: check_deformable(gpu, arguments, "NHWC", deterministic=is_exact)


# What a forward's matrix products take, and what a backward's do.
_MULTIPLIED = combinations(**IMAGE_OPTIONS | {"DATA": ("float32", "float16", "float64")})
_COMPUTED = combinations(**IMAGE_OPTIONS | {"DATA": COMPUTE_NAMES})
_DIRECT = Kernel(
    [
        options
        for options in combinations(**IMAGE_OPTIONS, DEPTHWISE=(0, 1))
        if options["DEPTHWISE"] or not options["VECTORED"]
    ],
    partial(_conv2d_case, "direct"),
)
_gemm_case = partial(_conv2d_case, "gemm")
KERNELS = {
    "common/copy_images": Kernel(combinations(**SUM_OPTIONS), _gemm_case),
    "convolution/conv2d_direct": _DIRECT,
    "convolution/conv2d_direct_weight": _DIRECT,
    "convolution/deform_conv2d": Kernel(_MULTIPLIED, _deformable_case),
    "convolution/deform_conv2d_backward_input": Kernel(
        combinations(**SUM_OPTIONS, EXACT=(0, 1)), _deformable_case
    ),
    "convolution/deform_conv2d_backward_samples": Kernel(_COMPUTED, _deformable_case),
    "convolution/fold": Kernel(_COMPUTED, _gemm_case),
    "convolution/unfold": Kernel(_MULTIPLIED, _gemm_case),
    "convolution/winograd": Kernel(combinations(**SUM_OPTIONS), partial(_conv2d_case, "winograd")),
}

FILTERS, _GRADS = noise(8, 8, 3, 3) / 4, noise(2, 4, 4, 8) / 4
_DEFORMED = PIXELS, noise(2, 4, 4, 18), FILTERS
_WITH_COLUMNS = 2, 0, FILTERS.nbytes + 32 * 72 * 4
_COUNTS = {"direct": (2, 0, FILTERS.nbytes), "gemm": _WITH_COLUMNS}
_of_conv2d = partial(gradient, nn.conv2d_backward, layout="NHWC")
GPU_CALLS = {
    **{
        f"conv2d-{algo}": GpuCall(
            partial(nn.conv2d, algo=algo, layout="NHWC"), PIXELS, FILTERS, counts=_COUNTS.get(algo)
        )
        for algo in ALGORITHMS
    },
    **{
        f"conv2d-{algo}-{wrt}": GpuCall(
            _of_conv2d(wrt, **{f"algo_{wrt}": algo}), _GRADS, PIXELS, FILTERS
        )
        for algo in ALGORITHMS
        for wrt in ("input", "weight")
    },
    "conv2d-bias": GpuCall(_of_conv2d("bias"), _GRADS, PIXELS, FILTERS, noise(8) + 2),
    "conv2d-1x1": GpuCall(nn.conv2d, PIXELS[:1], noise(4, 6, 1, 1), noise(4), counts=(1, 0, 0)),
    "conv2d-autocast": GpuCall(
        cuvision.autocast()(nn.conv2d),
        np.round(PIXELS * 8),
        np.round(noise(4, 6, 2, 2)),
        np.ones(4, "f4"),
    ),
    "deform_conv2d": GpuCall(
        partial(cuvision.deform_conv2d, layout="NHWC"), *_DEFORMED, counts=_WITH_COLUMNS
    ),
    **{
        f"deform_conv2d-{wrt}": GpuCall(
            gradient(cuvision.deform_conv2d_backward, wrt, layout="NHWC"), _GRADS, *_DEFORMED
        )
        for wrt in ("input", "offset")
    },
}


def _convolve(algo, groups, size):
    arguments = FEATURES[..., :size, :size], noise(96, 96 // groups, 3, 3), noise(96)
    options = {"padding": 1, "groups": groups}
    result = nn.conv2d(*arguments, **options, algo=algo)
    return result, nn.conv2d_backward(
        result, *arguments, **options, algo_input=algo, algo_weight=algo
    )


def _deform():
    arguments = FEATURES[..., :40, :40], noise(2, 54, 38, 38) * 3, noise(8, 96, 3, 3)
    mask = noise(2, 27, 38, 38)
    result = cuvision.deform_conv2d(*arguments, mask=mask)
    return result, cuvision.deform_conv2d_backward(result, *arguments, mask=mask)


THREADED = {
    **{f"conv2d-{algo}": partial(_convolve, algo, 3, 40 + n) for n, algo in enumerate(ALGORITHMS)},
    "conv2d-depthwise": partial(_convolve, "direct", 96, 100),
    "deform_conv2d": _deform,
}


def _draw_convolution(name, is_backward, draw):
    groups, is_winograd = draw.choice([1, 1, 3]), name == "conv2d" and draw.flag(0.3)
    inputs, outputs = (1, 1) if draw.flag(0.2) else (draw.channels(), draw.channels())
    groups = draw.channels() if (inputs, outputs) == (1, 1) else groups
    kernel, stride, dilation = (draw.lengths(2, most) for most in (3, 3, 2))
    kernel, stride, dilation = ((3, 3), 1, 1) if is_winograd else (kernel, stride, dilation)
    window = {"stride": stride, "padding": tuple(draw.choices(range(3), k=4)), "dilation": dilation}
    if is_winograd:  # which spoils whole tiles, as test_conv2d.py checks
        draw.special_chance = 0
    size = draw.randint(5, 7), draw.choice([5, 9, 37])
    arguments = {
        "input": draw.data(draw.randint(1, 2), inputs * groups, *size),
        "weight": draw.data(outputs * groups, inputs, *kernel, may_be_special=name == "conv2d") / 4,
        "bias": draw.data(outputs * groups) if draw.flag() else None,
    }
    arguments["weight"] = arguments["weight"].astype(draw.dtype)
    places = convolved.taps_of(size, kernel, **window)[0].shape[2:]
    batch, extras, slack = len(arguments["input"]), {}, 0
    if name == "conv2d":
        module, reference = nn, convolved
        algo = "winograd" if is_winograd else draw.choice(["auto", "direct", "gemm"])
        extras = {"algo_input": algo, "algo_weight": algo} if is_backward else {"algo": algo}
        arguments["groups"] = groups
        # Its transforms amplify rounding, as docs/convolutions.md says.
        slack = 1024 * np.finfo(draw.real).eps * is_winograd
    else:
        module, reference = cuvision, deformed
        taps = draw.choice([1, groups]) * kernel[0] * kernel[1]
        dtype = draw.choice(draw.floats) if is_backward else None
        span = {"low": -3, "high": 3, "dtype": dtype, "special": 0 if is_backward else 0.25}
        arguments["offset"] = draw.numbers(batch, 2 * taps, *places, **span)
        mask = draw.numbers(batch, taps, *places, low=0, high=1, step=1 / 16, special=0)
        arguments["mask"] = mask if draw.flag() else None
    if draw.dtype == np.float16:  # which a GPU rounds once more, in its samples or before the bias
        slack += 2**-10
    arguments |= window
    if not is_backward:
        expected = lambda: {"input": getattr(reference, name)(**arguments)}
        return layer_call(draw, module, name, arguments, expected, extras, slack)
    grads = draw.data(batch, outputs * groups, *places)
    expected = partial(getattr(reference, f"{name}_gradients"), grads, **arguments)
    arguments, extras = arguments | {"grad_output": grads}, extras | {"deterministic": draw.flag()}
    return layer_call(draw, module, f"{name}_backward", arguments, expected, extras, slack)


PROPERTIES = both_ways(_draw_convolution, "conv2d", "deform_conv2d")

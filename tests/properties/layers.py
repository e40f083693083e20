"""Convolutions, poolings and batch normalisation."""

from functools import partial

import numpy as np

import cuvision
from cuvision import nn
from tests.properties.draws import Call
from tests.properties.sampling import LAYOUTS
from tests.reference import batch_norm as normalised
from tests.reference import conv2d as convolved
from tests.reference import deform_conv2d as deformed
from tests.reference import pool2d as pooled
from tests.support import in_layout

_IMAGES = ("input", "offset", "mask", "grad_output")


def _call(draw, module, name, arguments, expected, extras=None, slack=0):
    """`arguments` have their channels second, and `expected` gives a dictionary of such arrays."""
    layout = draw.choice(LAYOUTS)

    def laid_out(arrays):
        return {
            key: in_layout(value, layout) if key in _IMAGES and value is not None else value
            for key, value in arrays.items()
        }

    def results():
        return [value for key, value in laid_out(expected()).items() if arguments[key] is not None]

    given = laid_out(arguments) | {"layout": layout} | (extras or {})
    return Call(getattr(module, name), given, results, draw.real, slack)


def convolution(name, is_backward, draw):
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
        return _call(draw, module, name, arguments, expected, extras, slack)
    grads = draw.data(batch, outputs * groups, *places)
    expected = partial(getattr(reference, f"{name}_gradients"), grads, **arguments)
    arguments, extras = arguments | {"grad_output": grads}, extras | {"deterministic": draw.flag()}
    return _call(draw, module, f"{name}_backward", arguments, expected, extras, slack)


def pooling(name, is_backward, draw):
    kernel = draw.lengths(2, 4)
    settings = {"kernel_size": kernel, "stride": draw.choice([None, draw.lengths(2, 3)])}
    settings["padding"] = tuple(draw.randint(0, side // 2) for side in kernel)
    if name == "max_pool2d":
        settings |= {"dilation": draw.lengths(2, 2), "ceil_mode": draw.flag()}
    else:
        settings |= {"ceil_mode": draw.flag(), "count_include_pad": draw.flag()}
        settings["divisor_override"] = draw.choice([None, None, 3])
    input = draw.data(draw.randint(1, 2), draw.channels(), 7, draw.choice([7, 10, 41]))
    with np.errstate(all="ignore"):
        result = getattr(pooled, name)(input, *settings.values())
    result, arguments = result[0] if name == "max_pool2d" else result, {"input": input, **settings}
    if not is_backward:
        return _call(draw, nn, name, arguments, lambda: {"input": result})
    grads = arguments["grad_output"] = draw.data(*result.shape)
    gradient = partial(getattr(pooled, f"{name}_gradient"), grads, input, *settings.values())
    return _call(draw, nn, f"{name}_backward", arguments, lambda: {"input": gradient()})


def batch_norm(is_backward, draw):
    channels, training = draw.channels(), draw.flag()
    input = draw.data(draw.randint(2, 3), channels, draw.randint(3, 5), *draw.lengths(1, 23))
    spread = draw.numbers(channels, low=1, high=3, dtype=draw.dtype, special=0)
    mean, variance = (None, None) if training else (draw.data(channels), spread)
    arguments = {"input": input, "running_mean": mean, "running_var": variance}
    arguments |= {name: draw.data(channels) if draw.flag() else None for name in ("weight", "bias")}
    given, arguments = [*arguments.values(), training], arguments | {"training": training}
    if not is_backward:
        expected = lambda: {"input": normalised.batch_norm(*given)}
        return _call(draw, nn, "batch_norm", arguments, expected)
    grads = arguments["grad_output"] = draw.data(*input.shape)
    expected = partial(normalised.batch_norm_gradients, grads, *given)
    return _call(draw, nn, "batch_norm_backward", arguments, expected)


CASES = {}
for suffix in ("", "_backward"):
    CASES["batch_norm" + suffix] = partial(batch_norm, bool(suffix))
    for case, names in (
        (convolution, ("conv2d", "deform_conv2d")),
        (pooling, ("max_pool2d", "avg_pool2d")),
    ):
        CASES |= {name + suffix: partial(case, name, bool(suffix)) for name in names}

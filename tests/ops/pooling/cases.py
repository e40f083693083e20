"""This family's rows in the shared tests. ``tests/support/cases.py`` describes the tables."""

from functools import partial

import numpy as np

from cuvision import nn
from cuvision._ops.pooling.params import POOL_MAX, POOL_MAX_WITH_INDICES, POOL_MEAN
from tests.ops.pooling.helpers import check_maxima, check_means
from tests.ops.pooling.reference import pool2d as pooled
from tests.support.cases import FEATURES, PIXELS, GpuCall, Kernel, both_ways
from tests.support.draws import layer_call
from tests.support.helpers import LAYOUTS, noise
from tests.support.variants import IMAGE_OPTIONS, channels_for, combinations


def _case(options):
    check = check_means if options["METHOD"] == POOL_MEAN else check_maxima
    images = noise(2, channels_for(options), 5, 7, dtype=options["DATA"])
    return lambda gpu: check(gpu, images, (3, 5), 2, 1, layout="NHWC")


KERNELS = {
    "pooling/pool": Kernel(
        combinations(**IMAGE_OPTIONS, METHOD=(POOL_MAX_WITH_INDICES, POOL_MAX, POOL_MEAN)), _case
    ),
    "pooling/pool_backward": Kernel(
        combinations(**IMAGE_OPTIONS, METHOD=(POOL_MAX_WITH_INDICES, POOL_MEAN)), _case
    ),
}

_GRADS = noise(2, 6, 3, 4)
GPU_CALLS = {
    "max_pool2d": GpuCall(nn.max_pool2d, PIXELS, 2, counts=(1, 0, 0)),
    "max_pool2d_backward": GpuCall(
        nn.max_pool2d_backward, _GRADS, PIXELS, 2, counts=(2, 0, PIXELS.nbytes // 4)
    ),
    "avg_pool2d": GpuCall(nn.avg_pool2d, PIXELS, 2, counts=(1, 0, 0)),
    "avg_pool2d_backward": GpuCall(nn.avg_pool2d_backward, _GRADS, PIXELS, 2, counts=(1, 0, 0)),
}


def _pool(name, layout):
    result = getattr(nn, name)(FEATURES, 3, 2, 1, layout=layout)
    return result, getattr(nn, f"{name}_backward")(result, FEATURES, 3, 2, 1, layout=layout)


THREADED = {
    f"{name}-{layout}": partial(_pool, name, layout)
    for name in ("max_pool2d", "avg_pool2d")
    for layout in LAYOUTS
}


def _draw_pooling(name, is_backward, draw):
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
        return layer_call(draw, nn, name, arguments, lambda: {"input": result})
    grads = arguments["grad_output"] = draw.data(*result.shape)
    gradient = partial(getattr(pooled, f"{name}_gradient"), grads, input, *settings.values())
    return layer_call(draw, nn, f"{name}_backward", arguments, lambda: {"input": gradient()})


PROPERTIES = both_ways(_draw_pooling, "max_pool2d", "avg_pool2d")

"""For each kernel source of the convolutional layers, a check that takes a given variant."""

from functools import partial

from cuvision._core.pooling import MEAN
from tests import test_batch_norm, test_conv2d, test_deform_conv2d, test_pool2d
from tests.support import noise


def _channels(options):
    return 8 if options.get("VECTORED") else 5


def _convolution(algo, gpu, options):
    # With several groups, float16 would be widened.
    channels = _channels(options), 3, 1 if options["DATA"] == "float16" else 2
    if options.get("DEPTHWISE"):
        channels = 1, 1, _channels(options)
    arguments = test_conv2d.operands(*channels, (5, 7), dtype=options["DATA"]) | {"padding": 1}
    test_conv2d.check(gpu, arguments, algo, layout="NHWC")


def _deformable(gpu, options):
    arguments = test_deform_conv2d.operands(
        2 * _channels(options), 1, 2, (1, 2), options["DATA"], (3, 4)
    )
    test_deform_conv2d.check(gpu, arguments, "NHWC", deterministic=bool(options.get("EXACT")))


def _pooling(gpu, options):
    check = test_pool2d.check_means if options["METHOD"] == MEAN else test_pool2d.check_maxima
    check(
        gpu, noise(2, _channels(options), 5, 7, dtype=options["DATA"]), (3, 5), 2, 1, layout="NHWC"
    )


def _normalisation(gpu, options):
    shape, dtype = (2, 3 * _channels(options), 9, 11), options.get("DATA") or options["REAL"]
    test_batch_norm.check(gpu, test_batch_norm.operands(shape, dtype), True, "NHWC")


LAYER_CHECKS = {
    **dict.fromkeys(("batch_norm", "batch_norm_channels", "channel_sums"), _normalisation),
    **dict.fromkeys(("conv2d_direct", "conv2d_direct_weight"), partial(_convolution, "direct")),
    **dict.fromkeys(("copy_images", "fold", "unfold"), partial(_convolution, "gemm")),
    "deform_conv2d": _deformable,
    "deform_conv2d_backward_input": _deformable,
    "deform_conv2d_backward_samples": _deformable,
    "pool": _pooling,
    "pool_backward": _pooling,
    "winograd": partial(_convolution, "winograd"),
}

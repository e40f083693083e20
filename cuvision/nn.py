"""The layers of a convolutional backbone, as `torch.nn.functional` names them."""

from cuvision._core.gradients import BatchNormGradients, Conv2dGradients
from cuvision._ops.convolution.algorithms import (
    Conv2dAlgorithms,
    UnsupportedAlgorithm,
    conv2d_algorithms,
)
from cuvision._ops.convolution.conv2d import conv2d, conv2d_backward
from cuvision._ops.normalization.batch_norm import batch_norm, batch_norm_backward
from cuvision._ops.pooling.avg_pool2d import avg_pool2d, avg_pool2d_backward
from cuvision._ops.pooling.max_pool2d import max_pool2d, max_pool2d_backward

__all__ = [
    "BatchNormGradients",
    "Conv2dAlgorithms",
    "Conv2dGradients",
    "UnsupportedAlgorithm",
    "avg_pool2d",
    "avg_pool2d_backward",
    "batch_norm",
    "batch_norm_backward",
    "conv2d",
    "conv2d_algorithms",
    "conv2d_backward",
    "max_pool2d",
    "max_pool2d_backward",
]

"""A ResNet of bottleneck blocks, such as ResNet-50, from weights named as torchvision's are."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from cuvision import nn


class ResNet:
    """`weights` are NumPy or CuPy arrays. Channels last is the faster layout."""

    def __init__(self, weights: Mapping[str, Any], layout: str = "NHWC") -> None:
        self.weights, self.layout = weights, layout

    def __call__(self, images: Any) -> Any:
        """The last stage's features, 32 times smaller."""
        features = relu(self._layer(images, "conv1", "bn1", stride=2))
        features = nn.max_pool2d(features, 3, 2, 1, layout=self.layout)
        for stage in range(1, 5):
            for number in itertools.count():
                if f"layer{stage}.{number}.conv1.weight" not in self.weights:
                    break
                stride = 2 if stage > 1 and number == 0 else 1
                features = self._block(features, f"layer{stage}.{number}", stride)
        return features

    def _block(self, features: Any, name: str, stride: int) -> Any:
        branch = relu(self._layer(features, f"{name}.conv1", f"{name}.bn1"))
        branch = relu(self._layer(branch, f"{name}.conv2", f"{name}.bn2", stride))
        branch = self._layer(branch, f"{name}.conv3", f"{name}.bn3")
        if f"{name}.downsample.0.weight" in self.weights:
            features = self._layer(features, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        branch += features
        return relu(branch)

    def _layer(self, features: Any, conv: str, norm: str, stride: int = 1) -> Any:
        weight = self.weights[f"{conv}.weight"]
        padding = weight.shape[2] // 2
        features = nn.conv2d(features, weight, None, stride, padding, layout=self.layout)
        names = "running_mean", "running_var", "weight", "bias"
        statistics = [self.weights[f"{norm}.{name}"] for name in names]
        return nn.batch_norm(features, *statistics, layout=self.layout)


def relu(values: Any) -> Any:
    """In place. NumPy hands a CuPy array's work to CuPy."""
    return np.maximum(values, 0, out=values)

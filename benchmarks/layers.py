"""The rows for pooling, batch normalisation and a whole backbone."""

import copy
import functools
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torchvision

from benchmarks import scenes
from benchmarks.case import Case, Row, headline, to_numpy
from benchmarks.gradients import GRADIENT_DIGESTS, torch_gradients
from benchmarks.runtimes import RUNTIMES, one_node_model
from cuvision import nn
from examples.resnet import ResNet

_STEM, _FEATURES = (1, 64, 400, 600), (2, 256, 50, 84)


def _peers(operator: str, **attributes: Any) -> dict[str, Any]:
    def prepare(load: Any, input: Any, *constants: Any) -> Any:
        model = one_node_model(operator, [input], list(constants), np.float32, **attributes)
        return functools.partial(load(model), input)

    return {name: functools.partial(prepare, load) for name, load in RUNTIMES.items()}


def _pooling(
    name: str, shape: tuple[int, ...], window: tuple[int, int, int], batches: int, with_peers: bool
) -> Case:
    input, forward = scenes.noise(shape[0] * batches, *shape[1:]), name.removesuffix("_backward")
    settings = dict(zip(("kernel_size", "stride", "padding"), window, strict=True))
    ours = functools.partial(getattr(nn, name), **settings)
    theirs = functools.partial(getattr(torch.nn.functional, forward), **settings)
    if name != forward:
        grads = scenes.noise(*theirs(torch.from_numpy(input)).shape, seed=2)
        return Case(
            lambda input, grads: ours(grads, input), torch_gradients(theirs), [(input, grads)],
            digests={"torch": lambda gradients: to_numpy(gradients[0])},
        )  # fmt: skip
    attributes = {
        "kernel_shape": [window[0]] * 2,
        "strides": [window[1]] * 2,
        "pads": [window[2]] * 4,
    }
    peers = _peers("MaxPool" if name == "max_pool2d" else "AveragePool", **attributes)
    return Case(ours, theirs, [(input,)], peers if with_peers else {})


def _normalisation(training: bool, backward: bool, batches: int, with_peers: bool) -> Case:
    input = scenes.noise(_FEATURES[0] * batches, *_FEATURES[1:])
    weight, bias, mean, variance = scenes.noise(4, _FEATURES[1], seed=1) / 2 + 0.5

    def call(op: Any, input: Any, weight: Any, bias: Any, *running: Any, **options: Any) -> Any:
        return op(input, *(running or (None, None)), weight, bias, training, **options)

    theirs = functools.partial(call, torch.nn.functional.batch_norm)
    if backward:

        def gradients(*given: Any) -> Any:
            return call(functools.partial(nn.batch_norm_backward, given[-1]), *given[:-1])

        arrays = input, weight, bias, scenes.noise(*input.shape, seed=2) - 0.5
        return Case(gradients, torch_gradients(theirs), [arrays], digests=GRADIENT_DIGESTS)
    arrays = (input, weight, bias) if training else (input, weight, bias, mean, variance)
    peers = _peers("BatchNormalization") if with_peers and not training else {}
    return Case(functools.partial(call, nn.batch_norm), theirs, [arrays], peers)


def _backbone(*_: Any) -> Case:
    """Both run one op at a time, with batch normalisation not folded into the weights."""
    torch.manual_seed(0)
    layers = torchvision.models.resnet50().eval().named_children()
    model = torch.nn.Sequential()
    for name, layer in list(layers)[:-2]:
        model.add_module(name, layer)
    weights = {name: tensor.numpy() for name, tensor in model.state_dict().items()}

    @functools.cache
    def our_weights(is_on_host: bool) -> dict[str, Any]:
        if is_on_host:
            return weights
        import cupy

        return {name: cupy.asarray(array) for name, array in weights.items()}

    def ours(images: Any, layout: str = "NCHW") -> Any:
        return ResNet(our_weights(isinstance(images, np.ndarray)), layout)(images)

    @functools.cache
    def their_model(device: torch.device, is_planar: bool) -> torch.nn.Module:
        order = torch.contiguous_format if is_planar else torch.channels_last
        return copy.deepcopy(model).to(device, memory_format=order)

    @torch.inference_mode()
    def theirs(images: torch.Tensor) -> torch.Tensor:
        return their_model(images.device, images.is_contiguous())(images)

    digests = dict.fromkeys(("cuvision", "torch"), lambda out: to_numpy(out) / to_numpy(out).max())
    return Case(ours, theirs, [(scenes.noise(1, 3, 800, 1200),)], digests=digests)


def _pooling_row(
    name: str, shape: tuple[int, ...], window: tuple[int, int, int], **options: Any
) -> Row:
    label = f"`nn.{name}`, {'×'.join(map(str, shape))}, {window[0]}×{window[0]}, stride {window[1]}"
    build = functools.partial(_pooling, name, shape, window)
    label += ", channels last" * ("channels_last" in options)
    return Row(
        label, build, has_one_form=name.endswith("_backward"), is_memory_bound=True, **options
    )


def _normalisation_row(training: bool, backward: bool = False, **options: Any) -> Row:
    label = f"`nn.batch_norm{'_backward' * backward}`, {'×'.join(map(str, _FEATURES))}"
    label += ", training" * training + ", channels last" * ("channels_last" in options)
    return Row(
        label,
        functools.partial(_normalisation, training, backward),
        has_one_form=backward,
        is_memory_bound=not training,
        **options,
    )


ROWS = [
    headline(_pooling_row("max_pool2d", _STEM, (3, 2, 1))),
    _pooling_row("max_pool2d", _STEM, (3, 2, 1), channels_last=True),
    _pooling_row("max_pool2d_backward", _STEM, (3, 2, 1)),
    _pooling_row("avg_pool2d", _FEATURES, (2, 2, 0)),
    _pooling_row("avg_pool2d", (8, 2048, 7, 7), (7, 7, 0)),
    _pooling_row("avg_pool2d_backward", _FEATURES, (2, 2, 0)),
    replace(
        _pooling_row("avg_pool2d_backward", (1, 3, 256, 256), (29, 1, 14), torch_target=5),
        is_memory_bound=False,
    ),
    headline(_normalisation_row(False)),
    _normalisation_row(False, channels_last=True),
    _normalisation_row(True),
    _normalisation_row(True, channels_last=True),
    _normalisation_row(True, backward=True),
    Row("ResNet-50, 1×3×800×1200", _backbone, has_one_form=True),
    Row("ResNet-50, 1×3×800×1200, channels last", _backbone, channels_last=True),
]

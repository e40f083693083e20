"""The rows for `nn.conv2d` and `deform_conv2d`."""

import functools
import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torchvision

import cuvision
from benchmarks import scenes
from benchmarks.case import Case, Row, headline
from benchmarks.gradients import GRADIENT_DIGESTS, torch_gradients
from benchmarks.runtimes import RUNTIMES, one_node_model, run_openvino
from cuvision import nn

_FEATURES = 2, 128, 50, 84
_FILTERS = 128, 128, 3, 3


def _weights(shape: tuple[int, ...]) -> scenes.Floats:
    """Of a size that keeps the results near 1."""
    return (scenes.noise(*shape, seed=1) - 0.5) / math.sqrt(math.prod(shape[1:]))


def _convolution(
    shape: tuple[int, ...], filters: tuple[int, ...], stride: int, algo: str, backward: bool,
    batches: int, with_peers: bool,
) -> Case:  # fmt: skip
    arrays = scenes.noise(shape[0] * batches, *shape[1:]), _weights(filters), _weights(filters[:1])
    padding, groups = filters[2] // 2, shape[1] // filters[1]
    settings = {"stride": stride, "padding": padding, "groups": groups}
    theirs = functools.partial(torch.nn.functional.conv2d, **settings)
    if backward:
        grads = scenes.noise(*theirs(*map(torch.from_numpy, arrays)).shape, seed=2)
        op = functools.partial(nn.conv2d_backward, **settings, algo_input=algo, algo_weight=algo)
        return Case(
            lambda *given: op(given[-1], *given[:-1]), torch_gradients(theirs), [(*arrays, grads)],
            digests=GRADIENT_DIGESTS,
        )  # fmt: skip

    def prepare(load: Any, input: Any, *constants: Any) -> Any:
        attributes = {"strides": [stride] * 2, "pads": [padding] * 4, "group": groups}
        model = one_node_model("Conv", [input], list(constants), np.float32, **attributes)
        return functools.partial(load(model), input)

    peers = {
        name: functools.partial(prepare, load) for name, load in RUNTIMES.items() if with_peers
    }
    ours = functools.partial(nn.conv2d, **settings, algo=algo)
    return Case(ours, theirs, [arrays], peers, operands=(1, 2))


def _long_filter(_: int, with_peers: bool) -> Case:
    def with_numpy(signal: Any, taps: Any) -> Any:
        return lambda: np.convolve(signal.ravel(), taps.ravel()[::-1], "valid").reshape(1, 1, 1, -1)

    arrays = scenes.noise(1, 1, 1, 10**6), _weights((1, 1, 1, 1001))
    peers = {"NumPy": with_numpy} if with_peers else {}
    return Case(nn.conv2d, torch.nn.functional.conv2d, [arrays], peers)


def _deformable(
    shape: tuple[int, ...], offset_groups: int, has_mask: bool, backward: bool, batches: int,
    with_peers: bool,
) -> Case:  # fmt: skip
    count, (channels, *size) = shape[0] * batches, shape[1:]
    # Off the pixels' centres, where the offsets' gradient jumps.
    offset = (np.floor(scenes.noise(count, 18 * offset_groups, *size, seed=3) * 256) - 127.5) / 64
    arrays = scenes.noise(count, *shape[1:]), offset, _weights((channels, channels, 3, 3))
    arrays += (scenes.noise(count, 9 * offset_groups, *size, seed=4),) * has_mask

    def call(
        op: Any, input: Any, offset: Any, weight: Any, mask: Any = None, **options: Any
    ) -> Any:
        return op(input, offset, weight, padding=1, mask=mask, **options)

    def openvino(input: Any, offset: Any, weight: Any, *mask: Any) -> Any:
        import openvino
        from openvino import opset8 as ops

        given = [ops.parameter(array.shape, np.float32) for array in (input, offset, *mask)]
        node = ops.deformable_convolution(
            *given[:2], ops.constant(weight), [1, 1], [1, 1], [1, 1], [1, 1], *given[2:],
            deformable_group=offset_groups, bilinear_interpolation_pad=True,
        )  # fmt: skip
        run = run_openvino(openvino.Model([node], given))
        return lambda: run(input, offset, *mask)[0]

    theirs = functools.partial(call, torchvision.ops.deform_conv2d)
    if backward:

        def gradients(*given: Any) -> Any:
            return call(functools.partial(cuvision.deform_conv2d_backward, given[-1]), *given[:-1])

        grads = scenes.noise(*arrays[0].shape, seed=2)
        return Case(
            gradients, torch_gradients(theirs), [(*arrays, grads)], digests=GRADIENT_DIGESTS
        )
    ours, peers = (
        functools.partial(call, cuvision.deform_conv2d),
        {"OpenVINO": openvino} if with_peers else {},
    )
    return Case(ours, theirs, [arrays], peers, operands=(2,), images=(1, 3))


def _row(
    words: str, shape: tuple[int, ...], filters: tuple[int, ...], stride: int = 1,
    algo: str = "auto", backward: bool = False, **options: Any,
) -> Row:  # fmt: skip
    label = f"`nn.conv2d{'_backward' * backward}`, {'×'.join(map(str, shape))}, {words}"
    label += f', `"{algo}"`' * (algo != "auto") + ", channels last" * ("channels_last" in options)
    build = functools.partial(_convolution, shape, filters, stride, algo, backward)
    return Row(label, build, has_one_form=backward, **options)


def _deformable_row(
    words: str,
    shape: tuple[int, ...],
    offset_groups: int,
    has_mask: bool,
    backward: bool,
    *targets: Any,
) -> Row:
    label = f"`deform_conv2d{'_backward' * backward}`, {'×'.join(map(str, shape))}, {words}"
    build = functools.partial(_deformable, shape, offset_groups, has_mask, backward)
    return Row(label, build, *targets, has_one_form=backward)


_ALGORITHMS = "direct", "gemm", "winograd"

ROWS = [
    headline(_deformable_row("3×3, 128 out", _FEATURES, 1, False, False, 8, 1, 2)),
    _deformable_row("3×3, 8 offset groups, a mask", (1, 64, 90, 161), 8, True, False),
    _deformable_row("3×3, 128 out", _FEATURES, 1, False, True, 10, None, 2),
    _deformable_row("3×3, 8 offset groups, a mask", (1, 64, 90, 161), 8, True, True),
    headline(_row("3×3, 128 out", _FEATURES, _FILTERS, torch_target=1)),
    _row("3×3, 128 out", _FEATURES, _FILTERS, channels_last=True),
    *(_row("3×3, 128 out", _FEATURES, _FILTERS, algo=algo) for algo in _ALGORITHMS),
    _row("3×3, 512 out", (1, 512, 25, 38), (512, 512, 3, 3)),
    _row("1×1, 1,024 out", (2, 256, 50, 84), (1024, 256, 1, 1)),
    _row("7×7, stride 2, 64 out", (1, 3, 800, 1200), (64, 3, 7, 7), 2),
    _row("3×3, 32 groups", (2, 256, 50, 84), (256, 8, 3, 3)),
    _row("3×3, depthwise", _FEATURES, (128, 1, 3, 3)),
    _row("3×3, depthwise", _FEATURES, (128, 1, 3, 3), channels_last=True),
    _row("7×7, depthwise", (4, 96, 56, 56), (96, 1, 7, 7)),
    replace(_row("3×3, 8 out", (100_000, 3, 8, 8), (8, 3, 3, 3)), has_one_form=True),
    Row("`nn.conv2d`, 1,001 taps on 10⁶ samples", _long_filter, 1, 1, has_one_form=True),
    *(
        _row("3×3, 128 out", _FEATURES, _FILTERS, algo=algo, backward=True)
        for algo in ("auto", *_ALGORITHMS)
    ),
    _row("3×3, depthwise", _FEATURES, (128, 1, 3, 3), backward=True),
]
SMALL_ROWS = [_deformable_row("3×3", (1, 8, 6, 9), 1, False, False, None, None, 2)]

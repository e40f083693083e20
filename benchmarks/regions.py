"""The rows for the region ops."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torchvision

import cuvision
from benchmarks import scenes
from benchmarks.case import BYTE_DIGESTS, Case, Row, headline
from benchmarks.runtimes import RUNTIMES, one_node_model


def _build(
    batches: int,
    with_peers: bool,
    *,
    shape: tuple[int, int, int, int] = (2, 256, 100, 168),
    count: int = 1_000,
    side: int = 7,
    ratio: int = 2,
) -> Case:
    batch, scale = shape[0] * batches, shape[2] / scenes.FRAME[1]
    features = scenes.noise(batch, *shape[1:])
    boxes = scenes.regions(count * batches, batch)
    options = {"output_size": side, "spatial_scale": scale, "sampling_ratio": ratio}
    case = Case(
        functools.partial(cuvision.roi_align, **options),
        functools.partial(torchvision.ops.roi_align, **options),
        [(features, boxes)],
    )
    if with_peers:
        model = one_node_model(
            "RoiAlign",
            _onnx_inputs(features, boxes),
            [],
            np.float32,
            coordinate_transformation_mode="output_half_pixel",
            output_height=side,
            output_width=side,
            sampling_ratio=max(ratio, 0),
            spatial_scale=scale,
        )
        for name, load in RUNTIMES.items():
            case.peers[name] = functools.partial(_onnx_call, load(model))
    return case


def _onnx_inputs(features: Any, boxes: Any) -> list[Any]:
    return [features, boxes[:, 1:].copy(), boxes[:, 0].astype(np.int64)]


def _onnx_call(run: Callable[..., Any], features: Any, boxes: Any) -> Callable[[], Any]:
    return functools.partial(run, *_onnx_inputs(features, boxes))


def _standard(name: str, channels: int, **extra: Any) -> tuple[Any, ...]:
    """For the first row's scene: the options, torchvision's op, and what makes the arrays."""

    def arrays(batches: int) -> tuple[Any, Any]:
        return scenes.noise(2 * batches, channels, 100, 168), scenes.regions(
            1000 * batches, 2 * batches
        )

    options = {"output_size": 7, "spatial_scale": 1 / 8, **extra}
    return options, functools.partial(getattr(torchvision.ops, name), **options), arrays


def _forward(name: str, channels: int, **extra: Any) -> Callable[..., Case]:
    options, theirs, arrays = _standard(name, channels, **extra)
    ours = functools.partial(getattr(cuvision, name), **options)
    return lambda batches, _: Case(ours, theirs, [arrays(batches)])


def _backward(
    name: str, channels: int, deterministic: bool = False, **extra: Any
) -> Callable[..., Case]:
    options, forward, arrays = _standard(name, channels, **extra)

    def ours(input: Any, grads: Any, boxes: Any, layout: str = "NCHW") -> Any:
        grads = grads.transpose(0, 2, 3, 1) if layout == "NHWC" else grads
        op = getattr(cuvision, f"{name}_backward")
        return op(grads, input, boxes, **options, layout=layout, deterministic=deterministic)

    def build(batches: int, _: bool) -> Case:
        @functools.lru_cache(maxsize=64)
        def graph(input: torch.Tensor, boxes: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
            """torch's forward is run once, ahead of the timing, and saves what it likes."""
            leaf = input.detach().requires_grad_()
            return forward(leaf, boxes), leaf

        def theirs(input: torch.Tensor, grads: torch.Tensor, boxes: torch.Tensor) -> torch.Tensor:
            return torch.autograd.grad(*graph(input, boxes), grads, retain_graph=True)[0]

        input, boxes = arrays(batches)
        # Small, so that a pixel's sum is near 1, for which the tolerance is made.
        grads = scenes.noise(len(boxes), channels // 49 if "ps_" in name else channels, 7, 7) / 32
        return Case(ours, theirs, [(input, grads, boxes)])

    return build


def _rotated(batches: int, _: bool) -> Case:
    """torchvision has no rotated op. Both get upright regions, which are no less work for ours."""
    options, theirs, arrays = _standard("roi_align", 256, sampling_ratio=2)
    features, boxes = arrays(batches)
    sized = cuvision.box_convert(boxes[:, 1:], "xyxy", "cxcywh")
    turned = np.column_stack([boxes[:, 0], sized, np.zeros_like(boxes[:, 0])])
    return Case(
        lambda input, _, turned, **layout: cuvision.roi_align_rotated(
            input, turned, **options, **layout
        ),
        lambda input, boxes, _: theirs(input, boxes, aligned=True),
        [(features, boxes, turned)],
    )


def _pyramid(*_: Any) -> Case:
    strides = (4, 8, 16, 32)
    features = [scenes.noise(1, 256, 800 // stride, 1344 // stride) for stride in strides]
    pooler = torchvision.ops.MultiScaleRoIAlign(list(map(str, strides)), 7, 2)

    def ours(*arrays: Any) -> Any:
        scales = [1 / stride for stride in strides]
        return cuvision.multiscale_roi_align(arrays[:-1], arrays[-1:], 7, scales, 2)

    def theirs(*arrays: Any) -> Any:
        return pooler(
            dict(zip(map(str, strides), arrays, strict=False)), [arrays[-1]], [(800, 1344)]
        )

    return Case(ours, theirs, [(*features, scenes.clustered_boxes(1000, 100))])


def _crops(*_: Any) -> Case:
    options = {"output_size": 224, "sampling_ratio": 1, "aligned": True}

    def ours(frames: Any, boxes: Any) -> Any:
        return cuvision.roi_align(
            frames, boxes, **options, layout="NHWC", out_layout="NCHW", dtype="float16"
        )

    def theirs(frames: torch.Tensor, boxes: torch.Tensor) -> torch.Tensor:
        return torchvision.ops.roi_align(
            frames.permute(0, 3, 1, 2).float(), boxes, **options
        ).half()

    arrays = scenes.frames(1080, 1920, 3), scenes.regions(20, 1)
    return Case(ours, theirs, [arrays], digests=BYTE_DIGESTS)


ROWS = [
    headline(Row("`roi_align`, 2×256×100×168, 1,000 regions, 7×7, ratio 2", _build, 6, 3, 2)),
    Row("`roi_align`, the same, adaptive", functools.partial(_build, ratio=-1), 10, 4, 2),
    Row("`roi_align`, ratio 2, channels last", _build, channels_last=True),
    Row("`roi_align`, ratio 2, float16", _build, dtype="float16"),
    Row("`roi_align`, ratio 2, 10 regions", functools.partial(_build, count=10)),
    Row(
        "`roi_align`, 1×200×50×83, 300 regions, 14×14, ratio 2",
        functools.partial(_build, shape=(1, 200, 50, 83), count=300, side=14),
    ),
    Row(
        "`roi_align`, 1×3×800×1333, 50 regions, 128×128, adaptive",
        functools.partial(_build, shape=(1, 3, 800, 1333), count=50, side=128, ratio=-1),
    ),
    Row(
        "`roi_align`, 10 regions of 1×256×400×672",
        functools.partial(_build, shape=(1, 256, 400, 672), count=10),
    ),
    Row(
        "`roi_align`, 20 float16 crops of 224² from a uint8 1080p frame",
        _crops,
        dtype="uint8",
        has_one_form=True,
    ),
    headline(
        Row(
            "`roi_align_backward`, ratio 2",
            _backward("roi_align", 256, sampling_ratio=2),
            12,
            gpu_target=2,
        )
    ),
    Row("`roi_align_backward`, adaptive, deterministic", _backward("roi_align", 256, True)),
    Row(
        "`roi_align_backward`, ratio 2, channels last",
        _backward("roi_align", 256, sampling_ratio=2),
        channels_last=True,
    ),
    Row("`roi_align_rotated`, ratio 2, beside torch's upright one", _rotated, gpu_target=2),
    Row(
        "`multiscale_roi_align`, four levels, 1,000 regions",
        _pyramid,
        gpu_target=2,
        has_one_form=True,
    ),
    Row("`roi_pool`", _forward("roi_pool", 256), 6, gpu_target=2),
    Row("`roi_pool`, channels last", _forward("roi_pool", 256), channels_last=True),
    Row("`roi_pool`, float16", _forward("roi_pool", 256), dtype="float16"),
    Row("`roi_pool_backward`", _backward("roi_pool", 256), gpu_target=2, gpu_dtypes=("float32",)),
    Row(
        "`ps_roi_align`, 490 channels",
        _forward("ps_roi_align", 490, sampling_ratio=2),
        3,
        gpu_target=2,
    ),
    Row("`ps_roi_align_backward`", _backward("ps_roi_align", 490, sampling_ratio=2), gpu_target=2),
    Row("`ps_roi_pool`, 490 channels", _forward("ps_roi_pool", 490), 3, gpu_target=2),
]
SMALL_ROWS = [
    Row("`roi_align`, tiny", functools.partial(_build, shape=(1, 8, 10, 17), count=3), gpu_target=2)
]

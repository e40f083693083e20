"""The rows for `roi_align`."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torchvision

import cuvision
from benchmarks import scenes
from benchmarks.case import Case, Row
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


ROWS = [
    Row("`roi_align`, 2×256×100×168, 1,000 regions, 7×7, ratio 2", _build, 6, 3, 2),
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
]

"""The rows for the box family."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torchvision
from torchvision.models.detection._utils import BoxCoder

import cuvision
from benchmarks import scenes
from benchmarks.case import Case, Row, headline, rotated_iou_obstacle


def _row(
    op: str, label: str, make: Callable[[], tuple[Any, ...]], *targets: float, **options: Any
) -> Row:
    def build(*_: Any) -> Case:
        ours, theirs = getattr(cuvision, op), getattr(torchvision.ops, op)
        return Case(
            functools.partial(ours, **options), functools.partial(theirs, **options), [make()]
        )

    # torchvision computes in the boxes' dtype, which in float16 overflows.
    lacks = rotated_iou_obstacle() if "fmt" in options else ""
    return Row(f"`{op}`, {label}", build, *targets, gpu_dtypes=("float32",), torch_lacks=lacks)


def _sets(rows: int, columns: int) -> Callable[[], tuple[Any, ...]]:
    return lambda: tuple(np.split(scenes.clustered_boxes(rows + columns, 300), [rows]))


def _rotated(count: int, objects: int, fmt: str = "cxcywhr") -> Callable[[], tuple[Any, ...]]:
    return lambda: tuple(
        np.split(cuvision.box_convert(scenes.rotated_boxes(2 * count, objects), "cxcywhr", fmt), 2)
    )


def _many() -> tuple[Any, ...]:
    return (scenes.clustered_boxes(100_000, 300),)


def _masks() -> tuple[Any, ...]:
    y, x = np.ogrid[:480, :640]
    boxes = scenes.clustered_boxes(100, 100, (16, 300), (640, 480))[:, :, None, None]
    inside = (x >= boxes[:, 0]) & (y >= boxes[:, 1]) & (x < boxes[:, 2]) & (y < boxes[:, 3])
    return (inside.astype(np.float32),)


def _coded(op: str, *_: Any) -> Case:
    (anchors,), coder = _many(), BoxCoder((1, 1, 1, 1))
    noise = scenes.noise(len(anchors), 4)
    if op == "encode_boxes":
        return Case(cuvision.encode_boxes, coder.encode_single, [(anchors + noise, anchors)])
    return Case(cuvision.decode_boxes, coder.decode_single, [(noise - 0.5, anchors)])


_MASKS = _row("masks_to_boxes", "100×480×640", _masks)

ROWS = [
    headline(_row("box_iou", "4,000²", _sets(4_000, 4_000), 15)),
    _row("box_iou", "300²", _sets(300, 300)),
    _row("box_iou", "200,000 × 10", _sets(200_000, 10)),
    _row("box_iou", "rotated, 1,000²", _rotated(1_000, 300), 20, fmt="cxcywhr"),
    _row("box_iou", "rotated, 1,000² on one object", _rotated(1_000, 1), fmt="cxcywhr"),
    _row("box_iou", "xyxyxyxy, 1,000²", _rotated(1_000, 300, "xyxyxyxy"), fmt="xyxyxyxy"),
    _row("generalized_box_iou", "2,000²", _sets(2_000, 2_000)),
    _row("complete_box_iou", "2,000²", _sets(2_000, 2_000)),
    _row("box_convert", "100,000", _many, in_fmt="xyxy", out_fmt="cxcywh"),
    _row(
        "box_convert",
        "100,000 rotated",
        lambda: (scenes.rotated_boxes(100_000, 300),),
        in_fmt="cxcywhr",
        out_fmt="xyxyxyxy",
    ),
    _row("box_area", "100,000", _many),
    _row("clip_boxes_to_image", "100,000", _many, size=(600, 1000)),
    _row("remove_small_boxes", "100,000", _many, min_size=32),
    *[
        Row(f"`{op}`, 100,000", functools.partial(_coded, op), gpu_dtypes=("float32",))
        for op in ("encode_boxes", "decode_boxes")
    ],
    _MASKS,
    Row(f"{_MASKS.label}, bool", _MASKS.build, dtype="bool"),
]

"""The rows for `nms`."""

import functools
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
import torchvision

import cuvision
from benchmarks import scenes
from benchmarks.case import Case, Row
from benchmarks.runtimes import RUNTIMES, one_node_model

THRESHOLD = 0.5


def _build(make_boxes: Callable[[], scenes.Floats], _batches: int, with_peers: bool) -> Case:
    boxes = make_boxes()
    count = len(boxes)
    # Fresh scores for each call, or the branch predictor learns the scene. None are equal, since
    # the peers break ties in their own ways.
    random = np.random.default_rng(0)
    variants = [
        (boxes, ((random.permutation(count) + 1) / count).astype(np.float32)) for _ in range(32)
    ]
    case = Case(
        functools.partial(cuvision.nms, iou_threshold=THRESHOLD),
        functools.partial(torchvision.ops.nms, iou_threshold=THRESHOLD),
        variants,
    )
    if with_peers:
        inputs = [boxes[None], variants[0][1][None, None]]
        constants = [np.array([count]), np.array([THRESHOLD], np.float32)]
        model = one_node_model("NonMaxSuppression", inputs, constants, np.int64)
        for name, load in RUNTIMES.items():
            case.peers[name] = functools.partial(_onnx_call, load(model))
        case.peers["OpenCV"] = _opencv_call
    return case


def _onnx_call(run: Callable[..., Any], boxes: Any, scores: Any) -> Callable[[], Any]:
    return lambda: run(boxes[None], scores[None, None])[:, 2]


def _opencv_call(boxes: Any, scores: Any) -> Callable[[], Any]:
    sized = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).astype(np.float64)
    return lambda: cv2.dnn.NMSBoxes(sized, scores, 0, THRESHOLD)


def _row(label: str, make_boxes: Callable[[], scenes.Floats], *targets: float) -> Row:
    return Row(f"`nms`, {label}", functools.partial(_build, make_boxes), *targets)


ROWS = [
    _row("1,000 boxes on 50 objects", lambda: scenes.clustered_boxes(1_000, 50), 8, 2, 3),
    _row("10,000 on 300", lambda: scenes.clustered_boxes(10_000, 300), 15, 1.5, 3),
    _row("30,000 scattered", lambda: scenes.scattered_boxes(30_000), 200, 20, 3),
    _row("1,000 on 50, loosely", lambda: scenes.clustered_boxes(1_000, 50, loose=True), 8, 2, 3),
    _row(
        "10,000 on 300, loosely",
        lambda: scenes.clustered_boxes(10_000, 300, loose=True),
        15,
        1.5,
        3,
    ),
    _row("3,000 on 1,000", lambda: scenes.clustered_boxes(3_000, 1_000)),
]

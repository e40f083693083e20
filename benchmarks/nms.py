"""The rows for `nms` and `batched_nms`."""

import functools
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
import torch
import torchvision

import cuvision
from benchmarks import scenes
from benchmarks.case import Case, Row, headline, rotated_iou_obstacle
from benchmarks.runtimes import RUNTIMES, one_node_model

THRESHOLD = 0.5
_UNKIND = 10_000  # boxes in each scene that is unkind to a spatial index


def _plain(make_boxes: Callable[[], scenes.Floats], threshold: float, *_: Any) -> Case:
    boxes = make_boxes()
    return Case(
        functools.partial(cuvision.nms, iou_threshold=threshold),
        functools.partial(torchvision.ops.nms, iou_threshold=threshold),
        [(boxes, scores) for scores in scenes.varied_scores(len(boxes))],
    )


def _build(make_boxes: Callable[[], scenes.Floats], _batches: int, with_peers: bool) -> Case:
    case = _plain(make_boxes, THRESHOLD)
    boxes, scores = case.variants[0]
    if with_peers:
        inputs = [boxes[None], scores[None, None]]
        constants = [np.array([len(boxes)]), np.array([THRESHOLD], np.float32)]
        model = one_node_model("NonMaxSuppression", inputs, constants, np.int64)
        for name, load in RUNTIMES.items():
            case.peers[name] = functools.partial(_onnx_call, load(model))
        case.peers["OpenCV"] = _opencv_call
    return case


def _onnx_call(run: Callable[..., Any], boxes: Any, scores: Any) -> Callable[[], Any]:
    return lambda: run(boxes[None], scores[None, None])[:, 2]


def _opencv_call(boxes: Any, scores: Any, labels: Any = None) -> Callable[[], Any]:
    sized = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).astype(np.float64)
    if labels is None:
        return lambda: cv2.dnn.NMSBoxes(sized, scores, 0, THRESHOLD)
    labels = labels.astype(np.int32)
    return lambda: cv2.dnn.NMSBoxesBatched(sized, scores, labels, 0, THRESHOLD)


def _batched(count: int, objects: int, classes: int, by_object: bool, *_: Any) -> Case:
    boxes, random = scenes.clustered_boxes(count, objects), np.random.default_rng(1)
    labels = random.integers(0, classes, count)
    labels = labels[scenes.owners_of(count, objects)] if by_object else labels
    return Case(
        functools.partial(cuvision.batched_nms, iou_threshold=THRESHOLD),
        functools.partial(torchvision.ops.batched_nms, iou_threshold=THRESHOLD),
        [(boxes, scores, labels) for scores in scenes.varied_scores(count)],
        {"OpenCV": _opencv_call},
    )


def _rotated(count: int, objects: int, *_: Any) -> Case:
    """OpenCV's NMSBoxesRotated is no peer here: on this scene it keeps other boxes than torch."""

    def with_torch(boxes: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        """torchvision has no rotated NMS, so this compares each kept box with those left."""
        left, kept = scores.argsort(descending=True), []
        while len(left):
            kept.append(left[0])
            overlaps = torchvision.ops.box_iou(boxes[left[:1]], boxes[left[1:]], fmt="cxcywhr")
            left = left[1:][overlaps[0] <= THRESHOLD]
        return torch.stack(kept)

    boxes = scenes.rotated_boxes(count, objects)
    return Case(
        functools.partial(cuvision.nms, iou_threshold=THRESHOLD, fmt="cxcywhr"),
        with_torch,
        [(boxes, scores) for scores in scenes.varied_scores(count)],
    )


def _probiou_matrix(boxes: torch.Tensor) -> torch.Tensor:
    """One minus the Hellinger distance of each pair, from the boxes' covariances."""
    x, y, width, height, degrees = boxes.unbind(1)
    cos, sin = degrees.deg2rad().cos(), degrees.deg2rad().sin()
    along, across = width**2 / 12, height**2 / 12
    entries = (
        along * cos**2 + across * sin**2,
        along * sin**2 + across * cos**2,
        (across - along) * cos * sin,
    )
    xx, yy, xy = (entry[:, None] + entry for entry in entries)
    dx, dy, root = x[:, None] - x, y[:, None] - y, width * height / 12
    determinant = xx * yy - xy**2
    distance = (yy * dx**2 - 2 * xy * dx * dy + xx * dy**2) / (4 * determinant)
    distance += (determinant / (4 * root[:, None] * root)).log() / 2
    return 1 - (1 - (-distance).exp()).clamp_(min=0).sqrt()


def _oriented(count: int, objects: int, *_: Any) -> Case:
    def with_torch(boxes: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        order = scores.argsort(descending=True)
        return order[_probiou_matrix(boxes[order]).triu_(1).amax(0) <= 0.7]

    options = {"fmt": "cxcywhr", "metric": "probiou", "method": "fast"}
    boxes = scenes.rotated_boxes(count, objects)
    return Case(
        functools.partial(cuvision.nms, iou_threshold=0.7, **options),
        with_torch,
        [(boxes, scores) for scores in scenes.varied_scores(count)],
    )


def _unkind(
    label: str, make_boxes: Callable[[], scenes.Floats], threshold: float = THRESHOLD
) -> Row:
    build = functools.partial(_plain, make_boxes, threshold)
    return Row(f"`nms`, {_UNKIND:,}, {label}", build, 1, gpu_dtypes=("float32",))


def _mixed_sizes() -> scenes.Floats:
    sides = scenes.log_uniform(2, 2000, _UNKIND)
    return scenes.sized_boxes(sides, sides * scenes.log_uniform(0.7, 1.4, _UNKIND, seed=2))


def _long_and_thin() -> scenes.Floats:
    long, thin = scenes.log_uniform(200, 1200, _UNKIND), scenes.log_uniform(1, 6, _UNKIND, seed=2)
    is_flat = np.arange(_UNKIND) % 2 == 0
    return scenes.sized_boxes(np.where(is_flat, long, thin), np.where(is_flat, thin, long))


def _crowd() -> scenes.Floats:
    return scenes.clustered_boxes(_UNKIND, 300)


def _row(label: str, make_boxes: Callable[[], scenes.Floats], *targets: float) -> Row:
    return Row(f"`nms`, {label}", functools.partial(_build, make_boxes), *targets)


ROWS = [
    headline(_row("1,000 boxes on 50 objects", lambda: scenes.clustered_boxes(1_000, 50), 8, 2, 3)),
    headline(_row("10,000 on 300", lambda: scenes.clustered_boxes(10_000, 300), 15, 1.5, 3)),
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
    _row("200 on 20", lambda: scenes.clustered_boxes(200, 20)),
    _unkind("all equal", lambda: np.tile(np.float32([5, 5, 50, 50]), (_UNKIND, 1))),
    _unkind("sizes from 2 to 2,000 px", _mixed_sizes),
    _unkind(
        "one outlier at 10⁹", lambda: np.vstack([np.float32([1, 1, 2, 2]) * 1e9, _crowd()[1:]])
    ),
    _unkind("long and thin", _long_and_thin),
    _unkind("threshold 0", _crowd, 0),
    _unkind("threshold 0.99", _crowd, 0.99),
    _unkind("on one object, threshold 0.99", lambda: scenes.clustered_boxes(_UNKIND, 1), 0.99),
    Row(
        "`nms`, rotated, 2,000 on 100",
        functools.partial(_rotated, 2_000, 100),
        torch_lacks=rotated_iou_obstacle(),
        gpu_dtypes=("float32",),
    ),
    Row(
        '`nms`, 2,200 rotated on 100, `"probiou"`, `"fast"`',
        functools.partial(_oriented, 2_200, 100),
        50,
        gpu_target=3,
        gpu_dtypes=("float32",),
    ),
    headline(
        Row(
            "`batched_nms`, 10,000 on 300, 80 classes at random",
            functools.partial(_batched, 10_000, 300, 80, False),
            8,
            gpu_target=3,
        )
    ),
    Row(
        "`batched_nms`, the same, a class to an object",
        functools.partial(_batched, 10_000, 300, 80, True),
        8,
        gpu_target=3,
    ),
    Row("`batched_nms`, the same, 3 classes", functools.partial(_batched, 10_000, 300, 3, True)),
    Row("`batched_nms`, 500 on 50, 80 classes", functools.partial(_batched, 500, 50, 80, True)),
]
SMALL_ROWS = [_row("100 on 10", lambda: scenes.clustered_boxes(100, 10), 8, 2, 3)]

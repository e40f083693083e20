"""The rows for `soft_nms`. torchvision has none, so torch runs the loop that defines it."""

import functools
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
import torch
import torchvision

import cuvision
from benchmarks import scenes
from benchmarks.case import Case, Row, to_numpy

SIGMA, SCORE_THRESHOLD = 0.5, 1e-3


def _with_torch(boxes: torch.Tensor, scores: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    left, picked, final = torch.arange(len(boxes), device=boxes.device), [], []
    while len(left):
        best = scores.argmax()
        picked.append(left[best])
        final.append(scores[best])
        overlaps = torchvision.ops.box_iou(boxes[best][None], boxes)[0]
        scores = scores * torch.exp(-overlaps * overlaps / SIGMA)
        scores[best] = 0
        stays = scores > SCORE_THRESHOLD
        left, boxes, scores = left[stays], boxes[stays], scores[stays]
    return torch.stack(picked), torch.stack(final)


def _with_opencv(boxes: Any, scores: Any) -> Callable[[], Any]:
    sized = cuvision.box_convert(boxes, "xyxy", "xywh").astype(np.int32)
    return lambda: cv2.dnn.softNMSBoxes(sized, scores, SCORE_THRESHOLD, 0, sigma=SIGMA)[::-1]


def _build(count: int, objects: int, *_: Any) -> Case:
    def by_box(result: Any) -> Any:
        """Scores within rounding of each other may be picked in either order."""
        indices, scores = map(to_numpy, result)
        return np.bincount(indices, scores, count)

    boxes = scenes.clustered_boxes(count, objects).round()  # OpenCV takes integers alone
    return Case(
        functools.partial(cuvision.soft_nms, sigma=SIGMA, score_threshold=SCORE_THRESHOLD),
        _with_torch,
        [(boxes, scores) for scores in scenes.varied_scores(count)],
        {"OpenCV": _with_opencv},
        dict.fromkeys(("cuvision", "torch", "OpenCV"), by_box),
    )


ROWS = [
    Row(
        f"`soft_nms`, {count:,} on {objects}",
        functools.partial(_build, count, objects),
        gpu_dtypes=("float32",),
    )
    for count, objects in ((1_000, 50), (10_000, 300))
]

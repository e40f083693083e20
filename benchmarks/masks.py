"""The rows for the mask ops, and for the whole path from frames to masks."""

import functools
from typing import Any

import cv2
import numpy as np
import torch
import torchvision
from torch.nn import functional
from torchvision.models.detection.roi_heads import paste_masks_in_image

import cuvision
from benchmarks import scenes
from benchmarks.case import Case, Row, headline
from benchmarks.frames import opencv_letterbox, photograph, torch_letterbox

_HD, _SIDE, _CLASSES = (1080, 1920), 640, 80
_GAIN, _MARGIN = 3, 140  # of a 1080p frame's letterbox
_ROWS_IN_FRAME = np.s_[_MARGIN // 4 : (_SIDE - _MARGIN) // 4]  # of the prototypes


def _boxes(count: int, size: tuple[int, int] = _HD) -> scenes.Floats:
    sides = 16 * size[0] / 800, 400 * size[0] / 800
    return scenes.clustered_boxes(count, count, sides, size[::-1])


def _prototypes() -> scenes.Floats:
    """Smooth, as a network's are."""
    coarse = scenes.noise(32, 20, 20) - 0.5
    return np.stack(
        [cv2.resize(plane, (160, 160), interpolation=cv2.INTER_CUBIC) for plane in coarse]
    )


def _paste(count: int, *_: Any) -> Case:
    def theirs(masks: torch.Tensor, boxes: torch.Tensor) -> torch.Tensor:
        return paste_masks_in_image(masks[:, None], boxes, _HD)[:, 0] > 0.5

    masks = scenes.elliptic_masks(np.float32([[2, 3, 26, 25]] * count), (28, 28)).astype(np.float32)
    return Case(functools.partial(cuvision.paste_masks, size=_HD), theirs, [(masks, _boxes(count))])


def _torch_masks(prototypes: Any, coefficients: Any, boxes: Any) -> torch.Tensor:
    """Multiply, cut off the margins, interpolate, and crop to the boxes."""
    logits = (coefficients @ prototypes.flatten(1)).view(-1, *prototypes.shape[1:])
    logits = functional.interpolate(logits[None, :, _ROWS_IN_FRAME], _HD, mode="bilinear")[0]
    x1, y1, x2, y2 = boxes[:, :, None, None].unbind(1)
    ys, xs = (torch.arange(side, device=boxes.device) for side in _HD)
    return (logits > 0) & ((xs >= x1) & (xs < x2)) & ((ys[:, None] >= y1) & (ys[:, None] < y2))


def _from_prototypes(count: int, *_: Any) -> Case:
    matrix = cuvision.letterbox_matrix(_HD, _SIDE)
    ours = functools.partial(cuvision.prototype_masks, size=_HD, matrix=matrix)
    return Case(ours, _torch_masks, [(_prototypes(), scenes.noise(count, 32) - 0.5, _boxes(count))])


def _changes_in(records: list[dict[str, Any]]) -> Any:
    """Rows of a mask's number and a position at which it changes, from COCO's strings."""
    rows = []
    for mask, record in enumerate(records):
        text, runs, number, shift = record["counts"], [], 0, 0
        for code in text.encode() if isinstance(text, str) else text:
            number, shift = number | (code - 48 & 31) << shift, shift + 5
            if not code - 48 & 32:
                number -= (code - 48 & 16) << shift - 4
                runs.append(number + (runs[-2] if len(runs) > 2 else 0))
                number = shift = 0
        rows += [(mask, position) for position in np.cumsum(runs[:-1])]
    return np.array(rows)


def _rle(count: int, *_: Any) -> Case:
    def theirs(masks: torch.Tensor) -> torch.Tensor:
        """As far as the runs, on the host. It writes no strings."""
        pixels = masks.transpose(1, 2).flatten(1)
        return pixels.diff(prepend=pixels.new_zeros(len(masks), 1)).nonzero().cpu()

    def with_pycocotools(masks: Any) -> Any:
        from pycocotools import mask

        return lambda: mask.encode(np.asfortranarray(masks.view(np.uint8).transpose(1, 2, 0)))

    masks, peers = scenes.elliptic_masks(_boxes(count), _HD), {"pycocotools": with_pycocotools}
    digests = dict.fromkeys(("cuvision", "pycocotools"), _changes_in)
    return Case(cuvision.rle_encode, theirs, [(masks,)], peers, digests)


def _iou(rows: int, columns: int, size: tuple[int, int], *_: Any) -> Case:
    def theirs(*sets: torch.Tensor) -> torch.Tensor:
        first, second = (masks.flatten(1).float() for masks in sets)
        inter = first @ second.T
        return inter / (first.sum(1)[:, None] + second.sum(1) - inter).clamp_(min=1)

    masks = scenes.elliptic_masks(_boxes(rows + columns, size), size)
    return Case(cuvision.mask_iou, theirs, [(masks[:rows], masks[rows:])])


def _our_path(frame: Any, head: Any, prototypes: Any) -> Any:
    batch = cuvision.letterbox(frame, _SIDE, scale=1 / 255)
    rows = head.transpose(0, 2, 1)
    found = cuvision.multiclass_nms(
        rows[..., :4], rows[..., 4 : 4 + _CLASSES], 0.7, score_threshold=0.25, max_detections=30,
        multi_label=False, fmt="cxcywh",
    )  # fmt: skip
    boxes = cuvision.transform_boxes(
        found.boxes, batch.matrices, inverse=True, fmt="cxcywh", out_fmt="xyxy", clip=batch.sizes
    )
    coefficients = found.gather(rows[..., 4 + _CLASSES :])
    return cuvision.prototype_masks(
        prototypes, coefficients[0], boxes[0], _HD, matrix=batch.matrices
    )


def _torch_path(frame: Any, head: Any, prototypes: Any) -> Any:
    torch_letterbox(frame)
    scores, labels = head[0, 4 : 4 + _CLASSES].max(0)
    passing = scores > 0.25
    rows = head[0].T[passing]
    boxes = torchvision.ops.box_convert(rows[:, :4], "cxcywh", "xyxy")
    kept = torchvision.ops.batched_nms(boxes, scores[passing], labels[passing], 0.7)[:30]
    boxes = (boxes[kept] - boxes.new_tensor([0, _MARGIN] * 2)) * _GAIN
    boxes = torchvision.ops.clip_boxes_to_image(boxes, _HD)
    return _torch_masks(prototypes, rows[kept, 4 + _CLASSES :], boxes)


def _opencv_path(frame: Any, head: Any, prototypes: Any) -> Any:
    """Like ours, it makes only the pixels in each box."""
    opencv_letterbox(frame)
    scores = head[0, 4 : 4 + _CLASSES].max(0)
    passing = scores > 0.25
    rows = head[0].T[passing]
    sized = np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, 2:4]]).astype(np.float64)
    labels = rows[:, 4 : 4 + _CLASSES].argmax(1).astype(np.int32)
    kept = cv2.dnn.NMSBoxesBatched(sized, scores[passing], labels, 0, 0.7)[:30]
    corners = np.hstack([sized[kept, :2], sized[kept, :2] + sized[kept, 2:]])
    boxes = np.ceil((corners - [0, _MARGIN] * 2) * _GAIN).clip(0, _HD[::-1] * 2).astype(int)
    logits = np.tensordot(rows[kept, 4 + _CLASSES :], prototypes[:, _ROWS_IN_FRAME], 1)
    masks, step = np.zeros((len(kept), *_HD), bool), 1 / (4 * _GAIN)
    for mask, own, (x1, y1, x2, y2) in zip(masks, logits, boxes.tolist(), strict=True):
        matrix = np.array([[step, 0, (x1 + 0.5) * step - 0.5], [0, step, (y1 + 0.5) * step - 0.5]])
        flags, border = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, cv2.BORDER_REPLICATE
        mask[y1:y2, x1:x2] = (
            cv2.warpAffine(own, matrix, (x2 - x1, y2 - y1), None, flags, border) > 0
        )
    return masks


def _whole_path(*_: Any) -> Case:
    """The network is left out: its head and its prototypes are given."""
    boxes, scores = scenes.detector_head(1, 8_400, _CLASSES, 0.03)
    boxes = boxes * np.float32(360 / scenes.FRAME[1]) + np.float32([0, _MARGIN] * 2)
    rows = cuvision.box_convert(boxes, "xyxy", "cxcywh"), scores, scenes.noise(1, 8_400, 32) - 0.5
    head = np.concatenate(rows, 2).transpose(0, 2, 1).copy()
    peers = {"OpenCV": functools.partial(functools.partial, _opencv_path)}
    return Case(_our_path, _torch_path, [(photograph(*_HD), head, _prototypes())], peers)


def _row(label: str, target: float | None, dtype: str, build: Any, *arguments: Any) -> Row:
    build = functools.partial(build, *arguments)
    return Row(label, build, None, target, gpu_target=10, dtype=dtype, has_one_form=True)


ROWS = [
    _row("`paste_masks`, 60 of 28² into 1080p", 30, "float32", _paste, 60),
    headline(
        _row("`prototype_masks`, 50 of 32×160² into 1080p", 25, "float32", _from_prototypes, 50)
    ),
    _row("`rle_encode`, 40 masks of 1080p", 10, "bool", _rle, 40),
    _row("`mask_iou`, 60 × 45 of 360×640", 10, "bool", _iou, 60, 45, (360, 640)),
    headline(_row("A 1080p frame to 30 masks, around the network", None, "uint8", _whole_path)),
]

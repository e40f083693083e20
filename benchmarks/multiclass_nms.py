"""The rows for `multiclass_nms`. Results are compared as sorted (image, class, box) triples."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torchvision

import cuvision
from benchmarks import scenes
from benchmarks.case import Case, Row, headline, to_numpy
from benchmarks.runtimes import one_node_model, run_openvino, with_onnx_runtime

IOU_THRESHOLD, LIMIT = 0.5, 100


def _with_torch(threshold: float, multi_label: bool, boxes: Any, scores: Any) -> list[Any]:
    """As detectors do it: find the confident boxes first, then suppress image by image."""
    results = []
    for own_boxes, own_scores, best in zip(boxes, scores, scores.amax(2), strict=True):
        (confident,) = torch.where(best > threshold)
        if multi_label:
            rows, labels = torch.where(own_scores[confident] > threshold)
            confident = confident[rows]
        else:
            labels = own_scores[confident].argmax(1)
        chosen = own_boxes[confident], own_scores[confident, labels], labels
        kept = torchvision.ops.batched_nms(*chosen, IOU_THRESHOLD)[:LIMIT]
        results.append([field[kept] for field in (*chosen, confident)])
    return results


def _triples(per_image: Any) -> Any:
    return np.array(
        sorted(
            (image, label, index)
            for image, (labels, indices) in enumerate(per_image)
            for label, index in zip(to_numpy(labels), to_numpy(indices), strict=True)
        )
    )


_DIGESTS = {
    "cuvision": lambda found: _triples((own.labels, own.indices) for own in found.unpad()),
    "torch": lambda found: _triples(own[2:] for own in found),
}


def _yolov5(*_: Any) -> Case:
    """Rows of a box, its objectness and its class scores."""

    def head(seed: int) -> tuple[Any]:
        boxes, scores = scenes.detector_head(1, 25_200, 80, 0.01, seed)
        objectness = scores.max(2, keepdims=True)
        return (np.concatenate([boxes, objectness, scores / objectness], 2),)

    def ours(rows: Any) -> Any:
        return cuvision.multiclass_nms(
            rows[..., :4], rows[..., 5:], IOU_THRESHOLD, score_threshold=0.25,
            objectness=rows[..., 4], multi_label=False,
        )  # fmt: skip

    def with_torch(rows: Any) -> list[Any]:
        (confident,) = torch.where(rows[0, :, 4] > 0.25)
        rows = rows[0, confident]
        scores, labels = (rows[:, 5:] * rows[:, 4:5]).max(1)
        passing = scores > 0.25
        chosen = rows[passing, :4], scores[passing], labels[passing]
        kept = torchvision.ops.batched_nms(*chosen, IOU_THRESHOLD)[:LIMIT]
        return [[field[kept] for field in (*chosen, confident[passing])]]

    return Case(ours, with_torch, list(map(head, range(4))), digests=_DIGESTS)


def _add_runtimes(case: Case, threshold: float) -> None:
    """Each gets its scores as the [B, C, N] that it wants, made ahead of the timing."""
    import openvino
    import openvino.opset9 as ops

    boxes, scores = case.variants[0]
    inputs, count = [boxes, scores.swapaxes(1, 2)], boxes.shape[1]

    def prepare(run: Callable[..., Any], boxes: Any, scores: Any) -> Callable[[], Any]:
        return functools.partial(run, boxes, np.ascontiguousarray(scores.swapaxes(1, 2)))

    parameters = [ops.parameter(array.shape, np.float32) for array in inputs]
    node = ops.multiclass_nms(
        *parameters,
        sort_result_type="score",
        iou_threshold=IOU_THRESHOLD,
        score_threshold=threshold,
        keep_top_k=LIMIT,
    )
    run = run_openvino(openvino.Model(node.outputs(), parameters))
    case.peers["OpenVINO"] = functools.partial(prepare, run)
    case.digests["OpenVINO"] = lambda found: np.array(
        sorted(
            zip(
                found[1][:, 0] // count,
                found[0][:, 0].astype(int),
                found[1][:, 0] % count,
                strict=True,
            )
        )
    )
    if threshold >= 0.25:  # ONNX has no limit for an image, so it competes where that is not met
        constants = [np.array([LIMIT]), np.float32([IOU_THRESHOLD]), np.float32([threshold])]
        run = with_onnx_runtime(one_node_model("NonMaxSuppression", inputs, constants, np.int64))
        case.peers["ONNX Runtime"] = functools.partial(prepare, run)
        case.digests["ONNX Runtime"] = lambda found: np.array(sorted(found.tolist()))


def _row(
    label: str,
    *targets: float,
    batch: int = 8,
    threshold: float = 0.25,
    multi_label: bool = True,
    by_class: bool = False,
) -> Row:
    def build(_batches: int, with_peers: bool) -> Case:
        heads = [scenes.detector_head(batch, 8_400, 80, 0.03, seed) for seed in range(4)]
        if by_class:
            heads = [
                (boxes, scores.swapaxes(1, 2).copy().swapaxes(1, 2)) for boxes, scores in heads
            ]
        case = Case(
            functools.partial(
                cuvision.multiclass_nms,
                iou_threshold=IOU_THRESHOLD,
                score_threshold=threshold,
                max_detections=LIMIT,
                multi_label=multi_label,
            ),
            functools.partial(_with_torch, threshold, multi_label),
            heads,
            digests=dict(_DIGESTS),
        )
        if with_peers and multi_label:
            _add_runtimes(case, threshold)
        return case

    return Row(f"`multiclass_nms`, {label}", build, *targets, gpu_dtypes=("float32",))


ROWS = [
    _row("8 × 8,400 × 80, 3% of boxes above 0.25", 5, 1, 10),
    headline(_row("the same, laid out as a YOLO head", 5, 1, 10, by_class=True)),
    _row("a YOLO head, one label to a box", by_class=True, multi_label=False),
    _row("a YOLO head, one image", by_class=True, batch=1),
    _row("a YOLO head, 30,000 scores an image above 0.001", by_class=True, threshold=0.001),
    Row(
        "`multiclass_nms` with `objectness`, 25,200 × 80, 1% confident",
        _yolov5,
        3,
        gpu_target=3,
        gpu_dtypes=("float32",),
    ),
]

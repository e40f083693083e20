"""A call of every op at any multiple of its usual size, for the table of growth.

Each workload grows along one axis, which its label names.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

import cuvision
from benchmarks import scenes
from benchmarks.scenes import noise
from cuvision import nn
from cuvision._core.dispatch.entries import ENTRIES

Call: TypeAlias = functools.partial[Any]
Workload: TypeAlias = Callable[[int], Call]

call = functools.partial
_MATRIX = np.float32([[0.9, 0.1, 3], [-0.1, 0.9, 9]])


def workloads() -> Iterator[tuple[str, Workload]]:
    """Each workload's words and its maker, followed by its backward's if it has one."""
    for group in (_suppression, _boxes, _masks, _regions, _sampling, _frames, _layers):
        for words, make in group():
            yield words, make
            sample = make(1)
            if ENTRIES[sample.func.__name__].backward:
                yield words, call(_backward_of, make)


def _backward_of(make: Workload, times: int) -> Call:
    forward = make(times)
    backward = ENTRIES[forward.func.__name__].backward
    return call(backward.public, np.ones_like(forward()), *forward.args, **forward.keywords)


def _sides(times: int, *size: int) -> tuple[int, ...]:
    """A size with `times` the area."""
    return tuple(round(side * math.sqrt(times)) for side in size)


def _scored(boxes: Any) -> tuple[Any, Any]:
    return boxes, noise(len(boxes))


def _suppression() -> Iterator[tuple[str, Workload]]:
    def scattered(count: int) -> tuple[Any, Any]:
        return _scored(scenes.scattered_boxes(count))

    def labels(count: int, classes: int) -> Any:
        return np.random.default_rng(0).integers(0, classes, count)

    def one_class(count: int) -> Call:
        boxes, scores = scattered(count)
        options = {"score_threshold": None, "max_detections": count}
        return call(cuvision.multiclass_nms, boxes[None], scores[None, :, None], 0.5, **options)

    def oriented(times: int, spread: float) -> Call:
        size = tuple(side * spread for side in scenes.FRAME)
        boxes = scenes.rotated_boxes(2200 * times, 100 * times, size)
        options = {"fmt": "cxcywhr", "metric": "probiou", "method": "fast"}
        return call(cuvision.nms, *_scored(boxes), 0.7, **options)

    def head(batch: int, anchors: int) -> Call:
        arrays = scenes.detector_head(batch, anchors, 80, 0.03)
        return call(cuvision.multiclass_nms, *arrays, 0.5, score_threshold=0.25)

    nms, batched, soft = cuvision.nms, cuvision.batched_nms, cuvision.soft_nms
    yield "10,000 scattered boxes", lambda n: call(nms, *scattered(10_000 * n), 0.5)
    yield "100,000 scattered boxes", lambda n: call(nms, *scattered(100_000 * n), 0.5)
    yield (
        "a crowd of 100,000, at 0.7",
        lambda n: call(nms, *_scored(scenes.crowded_boxes(100_000 * n)), 0.7),
    )
    yield (
        "1,000 thin diagonal boxes",
        lambda n: call(nms, *_scored(scenes.thin_diagonals(1000 * n)), 0.5, fmt="cxcywhr"),
    )
    yield '2,200 rotated boxes, `"probiou"`, `"fast"`', lambda n: oriented(n, math.sqrt(n))
    yield "the same, ever denser on one frame", lambda n: oriented(n, 1)
    yield (
        "100,000 boxes in 80 classes",
        lambda n: call(batched, *scattered(10**5 * n), labels(10**5 * n, 80), 0.5),
    )
    yield "10,000 scattered boxes", lambda n: call(soft, *scattered(10_000 * n))
    yield (
        "100,000 boxes in 1,203 classes",
        lambda n: call(soft, *scattered(10**5 * n), idxs=labels(10**5 * n, 1203)),
    )
    yield (
        "10,000 scattered boxes",
        lambda n: call(cuvision.merge_boxes, *scattered(10_000 * n), 0.5, method="weighted"),
    )
    yield "8 images of 8,400 × 80", lambda n: head(8 * n, 8400)
    yield "8,400 anchors of 80 classes", lambda n: head(1, 8400 * n)
    yield "keeping all it can of 30,000 boxes", lambda n: one_class(30_000 * n)


def _boxes() -> Iterator[tuple[str, Workload]]:
    def boxes(count: int) -> Any:
        return scenes.clustered_boxes(count, 300)

    def each(op: Any, sets: int, *rest: Any) -> tuple[str, Workload]:
        return "100,000 boxes", lambda n: call(
            op, *(boxes(10**5 * n) + shift for shift in range(sets)), *rest
        )

    def pairs(op: Any) -> tuple[str, Workload]:
        return "4,000 boxes against 4,000", lambda n: call(op, boxes(4000 * n), boxes(4000))

    yield from map(
        pairs,
        (
            cuvision.box_iou,
            cuvision.generalized_box_iou,
            cuvision.distance_box_iou,
            cuvision.complete_box_iou,
        ),
    )
    yield (
        "1,000 rotated boxes against 1,000",
        lambda n: call(
            cuvision.box_iou,
            scenes.rotated_boxes(1000 * n, 100),
            scenes.rotated_boxes(1000, 100),
            "cxcywhr",
        ),
    )
    yield each(cuvision.box_area, 1)
    yield each(cuvision.box_convert, 1, "xyxy", "cxcywh")
    yield each(cuvision.clip_boxes_to_image, 1, (600, 900))
    yield each(cuvision.remove_small_boxes, 1, 40)
    yield each(cuvision.transform_boxes, 1, _MATRIX)
    yield each(cuvision.encode_boxes, 2)
    yield (
        "100,000 boxes",
        lambda n: call(cuvision.decode_boxes, noise(10**5 * n, 4), boxes(10**5 * n)),
    )
    yield "100,000 points", lambda n: call(cuvision.transform_points, noise(10**5 * n, 2), _MATRIX)
    for loss in (
        cuvision.generalized_box_iou_loss,
        cuvision.distance_box_iou_loss,
        cuvision.complete_box_iou_loss,
    ):
        yield each(loss, 2, "sum")
    yield (
        "90,000 anchors of 80 classes",
        lambda n: call(
            cuvision.sigmoid_focal_loss,
            noise(90_000 * n, 80),
            noise(90_000 * n, 80, seed=1) > 0.99,
            reduction="sum",
        ),
    )


def _masks() -> Iterator[tuple[str, Workload]]:
    def masks(count: int, size: tuple[int, ...]) -> Any:
        return scenes.elliptic_masks(boxes(count, size), size)

    def boxes(count: int, size: tuple[int, ...]) -> Any:
        return scenes.clustered_boxes(count, count) * np.float32(size[1] / scenes.FRAME[0])

    hd = 1080, 1920
    yield (
        "100 masks of 480×640",
        lambda n: call(cuvision.masks_to_boxes, masks(100 * n, (480, 640))),
    )
    yield "40 masks of 1080p", lambda n: call(cuvision.rle_encode, masks(40 * n, hd))
    yield (
        "the area of a 4K mask of noise",
        lambda n: call(cuvision.rle_encode, noise(1, *_sides(n, 2160, 3840)) > 0.99),
    )
    yield (
        "60 masks against 45, of 360×640",
        lambda n: call(cuvision.mask_iou, masks(60 * n, (360, 640)), masks(45, (360, 640))),
    )
    yield (
        "60 masks into 1080p",
        lambda n: call(cuvision.paste_masks, noise(60 * n, 28, 28), boxes(60 * n, hd), hd),
    )
    yield (
        "50 masks into 1080p",
        lambda n: call(
            cuvision.prototype_masks,
            noise(32, 160, 160),
            noise(50 * n, 32) - 0.5,
            boxes(50 * n, hd),
            hd,
            stride=12,
        ),
    )


def _regions() -> Iterator[tuple[str, Workload]]:
    def pooling(op: Any, channels: int) -> tuple[str, Workload]:
        return "1,000 regions", lambda n: call(
            op, noise(2, channels, 100, 168), scenes.regions(1000 * n, 2), 7, 1 / 8
        )

    yield from (pooling(op, 256) for op in (cuvision.roi_align, cuvision.roi_pool))
    yield from (pooling(op, 490) for op in (cuvision.ps_roi_align, cuvision.ps_roi_pool))
    yield (
        "the area of 3×800×1333 and its 50 regions",
        lambda n: call(
            cuvision.roi_align,
            noise(1, 3, *_sides(n, 800, 1333)),
            scenes.regions(50, 1),
            128,
            math.sqrt(n),
        ),
    )
    yield (
        "1,000 regions",
        lambda n: call(
            cuvision.roi_align_rotated,
            noise(1, 256, 100, 168),
            [scenes.rotated_boxes(1000 * n, 100)],
            7,
            1 / 8,
            2,
        ),
    )
    levels, scales = (
        [noise(1, 256, *size) for size in scenes.ENCODER_LEVELS],
        [1 / 8, 1 / 16, 1 / 32, 1 / 64],
    )
    yield (
        "1,000 regions",
        lambda n: call(
            cuvision.multiscale_roi_align, levels, scenes.regions(1000 * n, 1), 7, scales, 2
        ),
    )


def _sampling() -> Iterator[tuple[str, Workload]]:
    def sample(count: int, channels: int, *size: int) -> Call:
        return call(
            cuvision.grid_sample, noise(count, channels, *size), scenes.turned_grid(count, *size)
        )

    yield "10 images of 3×480×640", lambda n: sample(10 * n, 3, 480, 640)
    yield "the area of 3×1080×1920", lambda n: sample(1, 3, *_sides(n, 1080, 1920))
    yield "the area of 64×256×256", lambda n: sample(1, 64, *_sides(n, 256, 256))
    yield (
        "4 grids of 1080p",
        lambda n: call(cuvision.affine_grid, noise(4 * n, 2, 3), (4 * n, 3, 1080, 1920)),
    )
    yield (
        "10,000 queries",
        lambda n: call(
            cuvision.ms_deform_attn, *scenes.attention(scenes.ENCODER_LEVELS, 1, 10_000 * n)
        ),
    )


def _frames() -> Iterator[tuple[str, Workload]]:
    def photo(times: int) -> Any:
        return scenes.frames(*_sides(times, 3000, 4000), 3)

    frame = scenes.frames(1080, 1920, 3)
    yield (
        "the area of 12 MP, to 800×1067",
        lambda n: call(cuvision.resize, photo(n), (800, 1067), layout="NHWC"),
    )
    yield "8 frames of 1080p", lambda n: call(cuvision.letterbox, frame.repeat(8 * n, 0), 640)
    yield (
        "24 crops to 224²",
        lambda n: call(
            cuvision.crop_and_resize, frame, scenes.regions(24 * n, 1), 224, layout="NHWC"
        ),
    )
    yield (
        "the area of 12 MP",
        lambda n: call(cuvision.warp, photo(n), _MATRIX, _sides(n, 3000, 4000), layout="NHWC"),
    )
    yield "10,000 faces", lambda n: call(cuvision.fit_matrix, noise(10_000 * n, 5, 2), noise(5, 2))


def _layers() -> Iterator[tuple[str, Workload]]:
    def features(times: int, channels: int = 128) -> Any:
        return noise(2 * times, channels, 50, 84)

    batch, dense, ones = "2 images of 128×50×84", noise(128, 128, 3, 3), np.ones(128, np.float32)
    yield f"{batch}, 3×3", lambda n: call(nn.conv2d, features(n), dense, padding=1)
    yield (
        f"{batch}, depthwise",
        lambda n: call(nn.conv2d, features(n), dense[:, :1], padding=1, groups=128),
    )
    yield (
        "1,001 taps on 10⁶ samples",
        lambda n: call(nn.conv2d, noise(1, 1, 1, 10**6), noise(1, 1, 1, 1000 * n + 1)),
    )
    yield (
        batch,
        lambda n: call(cuvision.deform_conv2d, features(n), features(n, 18), dense, padding=1),
    )
    yield batch, lambda n: call(nn.batch_norm, features(n), None, None, ones, ones, training=True)
    for op in (nn.max_pool2d, nn.avg_pool2d):
        yield f"{batch}, 3×3", lambda n, op=op: call(op, features(n), 3, 2, 1)
    yield (
        "the area of a 29×29 window",
        lambda n: call(nn.avg_pool2d, noise(1, 3, 1080, 1920), _sides(n, 29, 29), 1),
    )

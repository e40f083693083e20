"""This family's rows in the shared tests. ``tests/support/cases.py`` describes the tables."""

from functools import partial

import numpy as np

import cuvision
from cuvision._core.dtypes import compute_dtype_for
from tests.ops.boxes.helpers import (
    BOX_OPTIONS,
    TURNED,
    UPRIGHT,
    boxes_for,
    call_on_boxes,
    drawn_boxes,
)
from tests.ops.boxes.reference import boxes as reference
from tests.ops.boxes.reference import polygons
from tests.ops.boxes.reference.transform_boxes import transform_boxes
from tests.support.cases import GpuCall, Kernel, gives
from tests.support.scenes import SHIFTS, TILT, scene
from tests.support.variants import FLOAT_NAMES, combinations, is_wide


def _as_on_the_cpu(op, *arguments):
    def case(options):
        boxes, _ = boxes_for(options, 300)
        return gives(op(boxes, *arguments), op, boxes, *arguments)

    return case


def _iou_case(options):
    boxes, fmt = boxes_for(options, 45)
    metric = "complete" if options["PENALISED"] else "iou"
    op = cuvision.complete_box_iou if options["PENALISED"] else partial(cuvision.box_iou, fmt=fmt)
    expected = reference.box_iou(boxes, boxes[:9], fmt, metric)
    return gives(expected, op, boxes, boxes[:9], rounded_to=compute_dtype_for(boxes.dtype))


def _transform_case(options):
    boxes, fmt = boxes_for(options, 300)
    # A rotated box is not turned, since its degrees would be on another scale.
    matrix = np.diag([1.25, 1.25, 1]) if fmt == "cxcywhr" else TILT
    arguments = (boxes.astype(np.float64) / 500).astype(boxes.dtype), matrix
    op = partial(cuvision.transform_boxes, fmt=fmt)
    return gives(transform_boxes(*arguments, fmt), op, *arguments, rounded_to=boxes.dtype)


_BY_DTYPE = combinations(BOX=FLOAT_NAMES)
KERNELS = {
    "boxes/box_area": Kernel(_BY_DTYPE, _as_on_the_cpu(cuvision.box_area)),
    "boxes/box_convert": Kernel(
        _BY_DTYPE, _as_on_the_cpu(cuvision.box_convert, "xyxy", "cxcywh"), is_wide
    ),
    "boxes/box_iou": Kernel(
        [
            options
            for options in combinations(**BOX_OPTIONS, PENALISED=(0, 1))
            if options["WIDTH"] == 4 or not options["PENALISED"]
        ],
        _iou_case,
    ),
    "boxes/clip_boxes_to_image": Kernel(
        _BY_DTYPE, _as_on_the_cpu(cuvision.clip_boxes_to_image, (50, 70))
    ),
    "boxes/remove_small_boxes": Kernel(_BY_DTYPE, _as_on_the_cpu(cuvision.remove_small_boxes, 20)),
    "boxes/transform_boxes": Kernel(combinations(**BOX_OPTIONS), _transform_case),
}

_BOXES, _INTEGERS, _ONE_LAUNCH = scene(30), scene(30, np.int32), (1, 0, 0)
GPU_CALLS = {
    "box_iou": GpuCall(cuvision.box_iou, _BOXES, scene(20), counts=_ONE_LAUNCH, mixes_devices=True),
    "box_iou-mixed": GpuCall(
        cuvision.box_iou, _INTEGERS, scene(20).reshape(2, 10, 4), mixes_devices=True
    ),
    "transform_boxes": GpuCall(
        lambda boxes: cuvision.transform_boxes(boxes, SHIFTS[0]), _BOXES, counts=_ONE_LAUNCH
    ),
    "transform_boxes-matrices": GpuCall(
        cuvision.transform_boxes, _BOXES, SHIFTS, counts=(2, 0, 2 * 9 * 4)
    ),
    "box_area": GpuCall(cuvision.box_area, _BOXES, counts=_ONE_LAUNCH),
    "box_area-integers": GpuCall(cuvision.box_area, _INTEGERS),
    "box_convert": GpuCall(cuvision.box_convert, _BOXES, "xyxy", "xywh", counts=_ONE_LAUNCH),
    "box_convert-copy": GpuCall(cuvision.box_convert, _BOXES, "xyxy", "xyxy"),
    "box_convert-integers": GpuCall(cuvision.box_convert, _INTEGERS, "xyxy", "xywh"),
    "clip_boxes_to_image": GpuCall(
        cuvision.clip_boxes_to_image, _BOXES, (50, 50), counts=_ONE_LAUNCH
    ),
    "remove_small_boxes": GpuCall(cuvision.remove_small_boxes, _BOXES, 20),
}

THREADED = {"box_iou": lambda: cuvision.box_iou(scene(1500), scene(1100))}


def _batch(draw):
    return *draw.lengths(draw.randint(0, 2), 2), draw.choice([0, 1, 5, 17])


def _draw_box_area(draw):
    fmt = draw.choice(UPRIGHT + TURNED)
    boxes = drawn_boxes(draw, *_batch(draw), fmt=fmt)
    exact = boxes.astype("f8")

    def expected():
        return [(exact[..., 2:4] - (exact[..., :2] if fmt == "xyxy" else 0)).prod(-1)]

    return call_on_boxes(cuvision.box_area, expected, boxes, fmt=fmt)


def _draw_box_convert(draw):
    fmt = draw.choice(UPRIGHT[1:] + TURNED)
    boxes = drawn_boxes(draw, *_batch(draw), fmt=fmt, special=0)

    def expected():
        if fmt in UPRIGHT:
            return [reference.corners_of(boxes.astype("f8"), fmt)]
        corners = [polygons.corners_of(box, fmt) for box in boxes.reshape(-1, 5)]
        return [np.array(corners, "f8").reshape(*boxes.shape[:-1], 8)]

    out_fmt = "xyxy" if fmt in UPRIGHT else "xyxyxyxy"
    return call_on_boxes(cuvision.box_convert, expected, boxes, in_fmt=fmt, out_fmt=out_fmt)


def _draw_box_iou(draw):
    options = {"fmt": draw.choice(UPRIGHT + TURNED), "metric": draw.choice(["iou", "ios"])}
    shape, options["paired"] = _batch(draw), draw.flag()
    first = drawn_boxes(draw, *shape, fmt=options["fmt"])
    second = drawn_boxes(draw, shape[-1] if options["paired"] else 3, fmt=options["fmt"])
    expected = lambda: [reference.box_iou(first, second, **options)]
    return call_on_boxes(cuvision.box_iou, expected, first, boxes2=second, **options)


def _draw_penalised(metric):
    def case(draw):
        first, second = drawn_boxes(draw, *_batch(draw)), drawn_boxes(draw, 3)
        op = getattr(cuvision, f"{metric}_box_iou")
        expected = lambda: [reference.box_iou(first, second, metric=metric)]
        return call_on_boxes(op, expected, first, boxes2=second)

    return case


def _draw_clip_boxes_to_image(draw):
    boxes, size = drawn_boxes(draw, *_batch(draw)), draw.lengths(2, 20)
    expected = lambda: [np.clip(boxes.astype("f8"), 0, size[::-1] * 2)]
    return call_on_boxes(cuvision.clip_boxes_to_image, expected, boxes, size=size)


def _draw_remove_small_boxes(draw):
    boxes, least = drawn_boxes(draw, draw.choice([0, 1, 300])), draw.choice([-1, 0, 2.5, 7])

    def expected():
        exact = boxes.astype("f8")
        return [np.flatnonzero((exact[:, 2:] - exact[:, :2] >= least).all(1))]

    return call_on_boxes(cuvision.remove_small_boxes, expected, boxes, min_size=least)


def _draw_transform_boxes(draw):
    boxes = drawn_boxes(draw, draw.randint(1, 40), special=0)
    boxes[:, 2:] = np.maximum(boxes[:, 2:], boxes[:, :2])
    matrix = draw.numbers(2, 3, low=-2, high=2, special=0)
    expected = lambda: [transform_boxes(boxes, matrix.astype("f8"))]
    return call_on_boxes(cuvision.transform_boxes, expected, boxes, matrix=matrix)


PROPERTIES = {
    "box_area": _draw_box_area,
    "box_convert": _draw_box_convert,
    "box_iou": _draw_box_iou,
    **{
        f"{name}_box_iou": _draw_penalised(name) for name in ("generalized", "distance", "complete")
    },
    "clip_boxes_to_image": _draw_clip_boxes_to_image,
    "remove_small_boxes": _draw_remove_small_boxes,
    "transform_boxes": _draw_transform_boxes,
}

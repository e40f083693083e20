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
    metric_for,
    shape_variants,
)
from tests.ops.boxes.reference import box_coder, gradients, polygons
from tests.ops.boxes.reference import boxes as reference
from tests.ops.boxes.reference.transform_boxes import transform_boxes, transform_points
from tests.support.cases import GpuCall, Kernel, gives, gradient
from tests.support.draws import Call
from tests.support.helpers import assert_sums, noise
from tests.support.scenes import SHIFTS, TILT, scene
from tests.support.variants import COMPUTE_NAMES, FLOAT_NAMES, combinations, is_wide


def _as_on_the_cpu(op, *arguments):
    def case(options):
        boxes, _ = boxes_for(options, 300)
        return gives(op(boxes, *arguments), op, boxes, *arguments)

    return case


def _iou_case(options):
    boxes, fmt = boxes_for(options, 45)
    metric = "complete" if options["PENALISED"] else metric_for(options)
    plain = partial(cuvision.box_iou, fmt=fmt, metric=metric)
    op = cuvision.complete_box_iou if options["PENALISED"] else plain
    expected = reference.box_iou(boxes, boxes[:9], fmt, metric)
    return gives(expected, op, boxes, boxes[:9], rounded_to=compute_dtype_for(boxes.dtype))


def _iou_backward_case(options):
    (boxes, fmt), metric = boxes_for(options, 300), metric_for(options)
    first, second = boxes[:37], boxes[::-1]

    def check(backend):
        for others, paired in ((second, False), (second[:37], True)):
            grads = noise(37, len(others))[:, 0] if paired else noise(37, len(others))
            op = partial(cuvision.box_iou_backward, fmt=fmt, metric=metric, paired=paired)
            expected = op(grads, first.astype("f8"), others.astype("f8"))
            record = backend.call(op, grads, first, others)
            for pair in zip(vars(record).values(), vars(expected).values(), strict=True):
                assert_sums(*pair, boxes.dtype)

    return check


def _transform_case(options):
    boxes, fmt = boxes_for(options, 300)
    # A rotated box is not turned, since its degrees would be on another scale.
    matrix = np.diag([1.25, 1.25, 1]) if fmt == "cxcywhr" else TILT
    arguments = (boxes.astype(np.float64) / 500).astype(boxes.dtype), matrix
    op = partial(cuvision.transform_boxes, fmt=fmt)
    return gives(transform_boxes(*arguments, fmt), op, *arguments, rounded_to=boxes.dtype)


def _points_case(options):
    arguments = noise(100, 3, 3, dtype=options["BOX"]), TILT
    dtype = compute_dtype_for(arguments[0].dtype)
    return gives(
        transform_points(*arguments), cuvision.transform_points, *arguments, rounded_to=dtype
    )


def _coder_case(options):
    arguments = noise(2, 150, 4, dtype=options["REAL"]), scene(150) / 128
    expected = box_coder.decode_boxes(*arguments)
    return gives(expected, cuvision.decode_boxes, *arguments, rounded_to=options["REAL"])


_BY_DTYPE = combinations(BOX=FLOAT_NAMES)
KERNELS = {
    "boxes/box_area": Kernel(_BY_DTYPE, _as_on_the_cpu(cuvision.box_area)),
    "boxes/box_coder": Kernel(combinations(REAL=COMPUTE_NAMES), _coder_case),
    "boxes/box_convert": Kernel(
        _BY_DTYPE, _as_on_the_cpu(cuvision.box_convert, "xyxy", "cxcywh"), is_wide
    ),
    "boxes/box_iou": Kernel(
        [
            options
            for options in shape_variants(PENALISED=(0, 1))
            if (options["WIDTH"], options["GAUSSIAN"]) == (4, 0) or not options["PENALISED"]
        ],
        _iou_case,
    ),
    "boxes/box_iou_backward": Kernel(
        [options for options in shape_variants() if options["WIDTH"] < 8],
        _iou_backward_case,
        is_wide,
    ),
    "boxes/clip_boxes_to_image": Kernel(
        _BY_DTYPE, _as_on_the_cpu(cuvision.clip_boxes_to_image, (50, 70))
    ),
    "boxes/remove_small_boxes": Kernel(_BY_DTYPE, _as_on_the_cpu(cuvision.remove_small_boxes, 20)),
    "boxes/transform_boxes": Kernel(combinations(**BOX_OPTIONS), _transform_case),
    "boxes/transform_points": Kernel(_BY_DTYPE, _points_case),
}

_BOXES, _INTEGERS, _ONE_LAUNCH = scene(30), scene(30, np.int32), (1, 0, 0)
GPU_CALLS = {
    "box_iou": GpuCall(cuvision.box_iou, _BOXES, scene(20), counts=_ONE_LAUNCH, mixes_devices=True),
    "box_iou-mixed": GpuCall(
        cuvision.box_iou, _INTEGERS, scene(20).reshape(2, 10, 4), mixes_devices=True
    ),
    "box_iou_backward": GpuCall(
        gradient(cuvision.box_iou_backward, "boxes1"),
        noise(30, 20),
        _BOXES,
        scene(20),
        counts=_ONE_LAUNCH,
        mixes_devices=True,
    ),
    "box_iou_backward-parts": GpuCall(
        gradient(cuvision.box_iou_backward, "boxes2"), noise(300, 30), scene(300), _BOXES
    ),
    "box_iou_backward-paired": GpuCall(
        gradient(cuvision.box_iou_backward, "boxes1", paired=True),
        noise(30),
        _BOXES,
        _BOXES + 1,
        counts=_ONE_LAUNCH,
    ),
    "box_convert_backward": GpuCall(
        cuvision.box_convert_backward, noise(30, 4), _BOXES, "xyxy", "xywh", counts=_ONE_LAUNCH
    ),
    "decode_boxes_backward": GpuCall(
        cuvision.decode_boxes_backward, noise(30, 4), noise(30, 4), _BOXES / 128, counts=_ONE_LAUNCH
    ),
    "transform_boxes": GpuCall(
        lambda boxes: cuvision.transform_boxes(boxes, SHIFTS[0]), _BOXES, counts=_ONE_LAUNCH
    ),
    "transform_boxes-matrices": GpuCall(
        cuvision.transform_boxes, _BOXES, SHIFTS, counts=(2, 0, 2 * 9 * 4)
    ),
    "transform_boxes-clip": GpuCall(
        lambda boxes: cuvision.transform_boxes(boxes, SHIFTS[0], out_fmt="xywh", clip=(50, 70)),
        _BOXES,
        counts=_ONE_LAUNCH,
    ),
    "transform_boxes-sizes": GpuCall(
        lambda boxes: cuvision.transform_boxes(boxes, SHIFTS, clip=[(50, 70), (9, 99)]),
        _BOXES,
        counts=(3, 0, 2 * 11 * 4),
    ),
    "transform_points": GpuCall(
        lambda points: cuvision.transform_points(points, SHIFTS[0]), _BOXES, counts=_ONE_LAUNCH
    ),
    "encode_boxes": GpuCall(
        cuvision.encode_boxes, _BOXES, _BOXES[::-1], counts=_ONE_LAUNCH, mixes_devices=True
    ),
    "decode_boxes": GpuCall(
        cuvision.decode_boxes, noise(2, 30, 4, dtype="f2"), _BOXES / 128, counts=_ONE_LAUNCH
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

THREADED = {
    "box_iou": lambda: cuvision.box_iou(scene(1500), scene(1100)),
    "box_iou_backward": lambda: cuvision.box_iou_backward(
        noise(1500, 1100), scene(1500), scene(1100)
    ),
    "decode_boxes": lambda: cuvision.decode_boxes(noise(3, 50_001, 4), scene(50_001)),
    "transform_points": lambda: cuvision.transform_points(noise(2, 100_001, 3), SHIFTS),
}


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
    metric = draw.choice(["iou", "ios", "ioa", "probiou"])
    options = {"fmt": draw.choice(UPRIGHT + TURNED), "metric": metric}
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
    clip = draw.choice([None, draw.numbers(2, low=0, high=20, step=1, special=0)])

    def expected():
        moved = transform_boxes(boxes, matrix.astype("f8"))
        return [moved if clip is None else np.clip(moved, 0, np.tile(clip[::-1].astype("f8"), 2))]

    return call_on_boxes(cuvision.transform_boxes, expected, boxes, matrix=matrix, clip=clip)


def _draw_transform_points(draw):
    points = draw.numbers(*_batch(draw), draw.randint(2, 4), low=-9, high=9, special=0)
    options = {"matrix": draw.numbers(2, 3, low=-2, high=2, special=0)}
    options["origin"] = draw.choice(["corner", "center"])
    expected = lambda: [transform_points(points, options["matrix"].astype("f8"), options["origin"])]
    real = compute_dtype_for(points.dtype)
    return Call(cuvision.transform_points, {"points": points, **options}, expected, real)


def _draw_coded(name, draw):
    shape = _batch(draw)
    anchors = drawn_boxes(draw, *shape[draw.randint(0, len(shape)) :], special=0)
    if name == "encode_boxes":
        arguments = {"boxes": drawn_boxes(draw, *shape, special=0)}
    else:
        arguments = {"deltas": draw.numbers(*shape, 4, low=-3, high=5, special=0)}
    arguments |= {"anchors": anchors, "weights": draw.choice([(1, 1, 1, 1), (10, 8, 5, 4)])}
    expected = lambda: [getattr(box_coder, name)(**arguments)]
    return Call(getattr(cuvision, name), arguments, expected, compute_dtype_for(anchors.dtype))


def _draw_box_iou_backward(draw):
    options = {"fmt": draw.choice(UPRIGHT + TURNED), "paired": draw.flag()}
    options["metric"] = draw.choice(["iou", "ios", "ioa", "probiou"])
    shape = *draw.lengths(draw.randint(0, 2), 2), draw.choice([0, 1, 3])
    first = drawn_boxes(draw, *shape, fmt=options["fmt"])
    second = drawn_boxes(draw, shape[-1] if options["paired"] else 2, fmt=options["fmt"])
    if options["fmt"] in TURNED:  # the reference's differences need edges that do not coincide
        first[..., 4], second[..., 4] = 20, 57
        second[..., 2:4] = 3, 13
    grads = draw.data(*shape, *second.shape[: not options["paired"]], may_be_special=False)
    expected = lambda: gradients.box_iou_backward(grads, first, second, **options)
    arguments = {"grad_output": grads, "boxes1": first, "boxes2": second, **options}
    return Call(cuvision.box_iou_backward, arguments, expected, draw.real, slack=1e-7)


def _draw_box_convert_backward(draw):
    boxes, formats = drawn_boxes(draw, *_batch(draw)), draw.choices(UPRIGHT, k=2)
    grads = draw.data(*boxes.shape, may_be_special=False)
    arguments = {"grad_output": grads, "boxes": boxes, "in_fmt": formats[0], "out_fmt": formats[1]}
    expected = lambda: [gradients.box_convert_backward(grads, *formats)]
    return Call(cuvision.box_convert_backward, arguments, expected, draw.real)


def _draw_decode_boxes_backward(draw):
    forward = _draw_coded("decode_boxes", draw)
    grads = draw.data(*forward.arguments["deltas"].shape, may_be_special=False)
    arguments = {"grad_output": grads, **forward.arguments}
    expected = lambda: [gradients.decode_boxes_backward(**arguments)]
    return Call(cuvision.decode_boxes_backward, arguments, expected, forward.real, slack=1e-7)


PROPERTIES = {
    "box_iou_backward": _draw_box_iou_backward,
    "box_convert_backward": _draw_box_convert_backward,
    "decode_boxes_backward": _draw_decode_boxes_backward,
    "box_area": _draw_box_area,
    "box_convert": _draw_box_convert,
    "box_iou": _draw_box_iou,
    **{
        f"{name}_box_iou": _draw_penalised(name) for name in ("generalized", "distance", "complete")
    },
    "clip_boxes_to_image": _draw_clip_boxes_to_image,
    "remove_small_boxes": _draw_remove_small_boxes,
    "transform_boxes": _draw_transform_boxes,
    "transform_points": _draw_transform_points,
    **{name: partial(_draw_coded, name) for name in ("encode_boxes", "decode_boxes")},
}

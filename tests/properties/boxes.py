"""The box ops and suppression."""

import numpy as np

import cuvision
from tests.properties.draws import Call
from tests.reference import boxes as reference
from tests.reference import multiclass_nms as of_classes
from tests.reference import nms as greedy
from tests.reference import polygons, warp
from tests.reference import soft_nms as decayed

UPRIGHT, TURNED = ("xyxy", "xywh", "cxcywh"), ("cxcywhr", "xywhr")
# No overlap of such boxes is within rounding of these, but for 0 and 1, which are exact.
THRESHOLDS = (0, 0.1**0.5, 0.5**0.5, 1)


def _boxes(draw, *shape, fmt="xyxy", special=0.25):
    """Some are empty or inverted."""
    dtype = draw.choice([draw.dtype, draw.dtype, *draw.integers[:1], *draw.integers[-2:]])
    boxes = draw.numbers(*shape, 4, low=0, high=12, step=1, dtype=dtype, special=special)
    if fmt == "xyxy":
        boxes[..., 2:] += draw.choice([0, 6, 13])
    if fmt in TURNED:
        angles = draw.numbers(*shape, 1, low=-120, high=120, step=1, dtype=dtype, special=special)
        return np.concatenate([boxes, angles], -1)
    return boxes


def _call(op, expected, boxes, slack=0, **arguments):
    real = np.float64 if boxes.dtype == np.float64 else np.float32
    first = "boxes1" if "boxes2" in arguments else "boxes"
    return Call(op, {first: boxes, **arguments}, expected, real, slack)


def _batch(draw):
    return *draw.lengths(draw.randint(0, 2), 2), draw.choice([0, 1, 5, 17])


def box_area(draw):
    fmt = draw.choice(UPRIGHT + TURNED)
    boxes = _boxes(draw, *_batch(draw), fmt=fmt)
    exact = boxes.astype("f8")

    def expected():
        return [(exact[..., 2:4] - (exact[..., :2] if fmt == "xyxy" else 0)).prod(-1)]

    return _call(cuvision.box_area, expected, boxes, fmt=fmt)


def box_convert(draw):
    fmt = draw.choice(UPRIGHT[1:] + TURNED)
    boxes = _boxes(draw, *_batch(draw), fmt=fmt, special=0)

    def expected():
        if fmt in UPRIGHT:
            return [reference.corners_of(boxes.astype("f8"), fmt)]
        corners = [polygons.corners_of(box, fmt) for box in boxes.reshape(-1, 5)]
        return [np.array(corners, "f8").reshape(*boxes.shape[:-1], 8)]

    out_fmt = "xyxy" if fmt in UPRIGHT else "xyxyxyxy"
    return _call(cuvision.box_convert, expected, boxes, in_fmt=fmt, out_fmt=out_fmt)


def box_iou(draw):
    options = {"fmt": draw.choice(UPRIGHT + TURNED), "metric": draw.choice(["iou", "ios"])}
    shape, options["paired"] = _batch(draw), draw.flag()
    first = _boxes(draw, *shape, fmt=options["fmt"])
    second = _boxes(draw, shape[-1] if options["paired"] else 3, fmt=options["fmt"])
    expected = lambda: [reference.box_iou(first, second, **options)]
    return _call(cuvision.box_iou, expected, first, boxes2=second, **options)


def _penalised(metric):
    def case(draw):
        first, second = _boxes(draw, *_batch(draw)), _boxes(draw, 3)
        op = getattr(cuvision, f"{metric}_box_iou")
        expected = lambda: [reference.box_iou(first, second, metric=metric)]
        return _call(op, expected, first, boxes2=second)

    return case


def clip_boxes_to_image(draw):
    boxes, size = _boxes(draw, *_batch(draw)), draw.lengths(2, 20)
    expected = lambda: [np.clip(boxes.astype("f8"), 0, size[::-1] * 2)]
    return _call(cuvision.clip_boxes_to_image, expected, boxes, size=size)


def remove_small_boxes(draw):
    boxes, least = _boxes(draw, draw.choice([0, 1, 300])), draw.choice([-1, 0, 2.5, 7])

    def expected():
        exact = boxes.astype("f8")
        return [np.flatnonzero((exact[:, 2:] - exact[:, :2] >= least).all(1))]

    return _call(cuvision.remove_small_boxes, expected, boxes, min_size=least)


def masks_to_boxes(draw):
    shape = draw.randint(0, 3), *draw.lengths(2, 70)
    values = draw.numbers(*shape, low=1, high=5, step=1)
    masks = np.where(draw.arrays.random(shape) < 0.01, values, 0).astype(values.dtype)
    masks = masks != 0 if draw.flag() else masks
    return Call(
        cuvision.masks_to_boxes, {"masks": masks}, lambda: [reference.masks_to_boxes(masks)]
    )


def transform_boxes(draw):
    boxes = _boxes(draw, draw.randint(1, 40), special=0)
    boxes[:, 2:] = np.maximum(boxes[:, 2:], boxes[:, :2])
    matrix = draw.numbers(2, 3, low=-2, high=2, special=0)
    expected = lambda: [warp.transform_boxes(boxes, matrix.astype("f8"))]
    return _call(cuvision.transform_boxes, expected, boxes, matrix=matrix)


def _scored(draw):
    fmt = draw.choice(UPRIGHT + TURNED)
    count = draw.choice([0, 1, 17, 40] if fmt in TURNED else [0, 1, 33, 300, 1100])
    scores = draw.numbers(count, low=-3, high=3)
    return _boxes(draw, count, fmt=fmt), scores, fmt


def _suppression(is_batched):
    def case(draw):
        boxes, scores, fmt = _scored(draw)
        # Whether two rotated boxes that touch overlap at all is a matter of rounding.
        threshold = draw.choice(THRESHOLDS[fmt in TURNED :])
        options = {"fmt": fmt, "metric": draw.choice(["iou", "ios"])}
        options["max_detections"] = draw.choice([None, None, 0, 3])
        if is_batched:
            options["idxs"] = draw.numbers(len(boxes), low=0, high=2, step=1, special=0)
        expected = lambda: [greedy.nms(boxes, scores, threshold, **options)]
        op = cuvision.batched_nms if is_batched else cuvision.nms
        return _call(op, expected, boxes, scores=scores, iou_threshold=threshold, **options)

    return case


def soft_nms(draw):
    boxes, _, fmt = _scored(draw)
    # Scores far apart and a gentle decay, so that no order is a matter of rounding.
    boxes, scores = boxes[:12], 2.0 ** draw.arrays.permutation(len(boxes[:12]))
    scores, options = scores.astype(draw.any_dtype() if draw.flag() else "f4"), {"sigma": 40.0}
    expected = lambda: decayed.soft_nms(boxes, scores, fmt=fmt, **options)
    call = _call(cuvision.soft_nms, expected, boxes, scores=scores, fmt=fmt, **options)
    call.real = np.float32
    return call


def multiclass_nms(draw):
    fmt, shape = draw.choice(UPRIGHT + TURNED[:1]), (*draw.lengths(1, 3), *draw.lengths(2, 9))
    boxes = _boxes(draw, *shape[: draw.choice([2, 3])], fmt=fmt)
    options = {
        "scores": draw.numbers(*shape, low=-3, high=3),
        "iou_threshold": draw.choice(THRESHOLDS[fmt in TURNED :]),
        "score_threshold": draw.choice([None, -np.inf, 0.25, 1]),
        "max_detections": draw.choice([0, 1, 20, 100]),
        "max_per_class": draw.choice([None, 0, 2]),
        "pre_nms_top_k": draw.choice([None, 1, 30]),
        "multi_label": draw.flag(),
        "class_agnostic": draw.flag(),
        "fmt": fmt,
    }
    expected = lambda: list(vars(of_classes.multiclass_nms(boxes, **options)).values())
    return _call(cuvision.multiclass_nms, expected, boxes, **options)


CASES = {
    **{
        case.__name__: case
        for case in (box_area, box_convert, box_iou, clip_boxes_to_image, remove_small_boxes)
    },
    **{case.__name__: case for case in (masks_to_boxes, transform_boxes, soft_nms, multiclass_nms)},
    **{f"{name}_box_iou": _penalised(name) for name in ("generalized", "distance", "complete")},
    "nms": _suppression(False),
    "batched_nms": _suppression(True),
}

"""This family's rows in the shared tests. ``tests/support/cases.py`` describes the tables."""

from functools import partial

import numpy as np

import cuvision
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
from tests.ops.suppression.helpers import head
from tests.ops.suppression.reference import merge_boxes as merged
from tests.ops.suppression.reference import multiclass_nms as of_classes
from tests.ops.suppression.reference import nms as greedy
from tests.ops.suppression.reference import soft_nms as decayed
from tests.support.cases import GpuCall, Kernel, gives
from tests.support.helpers import noise
from tests.support.scenes import scene
from tests.support.variants import COMPUTE_NAMES, FLOAT_NAMES, combinations, is_wide


def _keyed(variants):
    return [
        {**options, "KEY": "uint64" if options["SCORE"].endswith("64") else "uint32"}
        for options in variants
    ]


def _nms_case(options):
    boxes, fmt = boxes_for(options, 600)
    scores = noise(600, low=0, high=500).astype(options.get("SCORE", "float32"))
    name, labels = (
        ("batched_nms", [np.arange(600.0) % 2]) if options.get("LABELLED") else ("nms", [])
    )
    arguments = boxes, scores, *labels, 0.5
    settings = {"fmt": fmt, "metric": metric_for(options)}
    expected = getattr(greedy, name)(*arguments, **settings)
    return gives(expected, partial(getattr(cuvision, name), **settings), *arguments)


def _multiclass_case(options, classes=3, threshold=-0.9):
    boxes, fmt = boxes_for(options, 110)
    arguments = boxes[None], noise(1, 110, classes, dtype=options["SCORE"]), 0.5
    settings = {"score_threshold": threshold, "max_detections": 100 * classes, "fmt": fmt}
    settings["metric"] = metric_for(options)
    op = lambda *given: cuvision.multiclass_nms(*given, **settings).indices
    return gives(of_classes.multiclass_nms(*arguments, **settings).indices, op, *arguments)


def _soft_case(options):
    boxes, fmt = boxes_for(options, 70)
    arguments = boxes, noise(70, dtype=options["SCORE"])
    op = lambda *given: cuvision.soft_nms(*given, fmt=fmt)[0]
    return gives(decayed.soft_nms(*arguments, fmt=fmt)[0], op, *arguments)


def _merge_case(options):
    arguments = scene(300, options["BOX"]), noise(300, low=0), 0.5
    settings = {"method": "weighted", "metric": metric_for(options)}
    op = lambda *given: cuvision.merge_boxes(*given, **settings).boxes / 128
    expected = merged.merge_boxes(*arguments, **settings).boxes / 128
    return gives(expected, op, *arguments, rounded_to=arguments[0].dtype)


def _is_wide_and_rotated(options):
    return is_wide(options) and (options["WIDTH"] > 4 or options.get("GAUSSIAN"))


KERNELS = {
    "suppression/find_candidates": Kernel(
        _keyed(combinations(SCORE=FLOAT_NAMES)), _multiclass_case
    ),
    "suppression/merge_boxes": Kernel(
        [options for options in shape_variants() if options["WIDTH"] == 4],
        _merge_case,
        _is_wide_and_rotated,
    ),
    "suppression/multiclass_nms": Kernel(
        _keyed(shape_variants(SCORE=FLOAT_NAMES)),
        _multiclass_case,
        _is_wide_and_rotated,
    ),
    "suppression/nms": Kernel(shape_variants(LABELLED=(0, 1)), _nms_case, _is_wide_and_rotated),
    "suppression/ranking": Kernel(
        _keyed(combinations(SCORE=(*FLOAT_NAMES, "int64", "uint64"))), _nms_case
    ),
    "suppression/sweep_candidates": Kernel(
        _keyed(shape_variants(SCORE=FLOAT_NAMES)),
        partial(_multiclass_case, classes=21, threshold=0.8),
        _is_wide_and_rotated,
    ),
    "suppression/soft_nms": Kernel(
        combinations(**BOX_OPTIONS, SCORE=COMPUTE_NAMES), _soft_case, _is_wide_and_rotated
    ),
}


def _detect(boxes, scores, threshold=0.5, **options):
    return cuvision.multiclass_nms(boxes, scores, 0.5, score_threshold=threshold, **options).boxes


def _gathered(boxes, scores):
    return cuvision.multiclass_nms(boxes, scores, 0.5, score_threshold=0.5).gather(scores)


def _gather_case(_):
    arguments = head(2, 30, 9)
    return gives(_gathered(*arguments), _gathered, *arguments)


KERNELS["common/gather_rows"] = Kernel([{}], _gather_case)


_Call = partial(GpuCall, mixes_devices=True)
_SCORED, _NMS_COUNTS = (scene(300), noise(300)), (3, 1, 300 * 8 + 11 * 320 * 4 + 4)
GPU_CALLS = {
    "nms": _Call(cuvision.nms, *_SCORED, 0.5, counts=_NMS_COUNTS),
    "batched_nms": _Call(
        cuvision.batched_nms, *_SCORED, np.arange(300) % 3, 0.5, counts=_NMS_COUNTS
    ),
    "soft_nms": _Call(
        lambda *given: cuvision.soft_nms(*given)[0],
        scene(30),
        noise(30),
        counts=(1, 1, 30 * (16 + 8 + 12) + 4),
    ),
    "multiclass_nms": _Call(_detect, *head(2, 30, 3)),
    "multiclass_nms-integers": _Call(_detect, *head(2, 30, 3, dtypes=("i4", "f4"))),
    "multiclass_nms-thresholds": _Call(_detect, *head(2, 30, 3), (0.2, 0.5, 0.9)),
    "multiclass_nms-objectness": _Call(
        lambda boxes, scores: _detect(boxes, scores, objectness=scores[..., 0]), *head(2, 30, 3)
    ),
    "multiclass_nms-gather": _Call(_gathered, *head(2, 30, 3)),
    "merge_boxes": _Call(
        lambda *given: cuvision.merge_boxes(*given, method="union").boxes, *_SCORED, 0.5
    ),
}

THREADED = {
    "nms": lambda: cuvision.nms(scene(70_000) + noise(70_000, 4), noise(70_000), 0.5),
    "batched_nms": lambda: cuvision.batched_nms(
        scene(30_000), noise(30_000), np.arange(30_000) % 7, 0.5
    ),
    "multiclass_nms": lambda: _detect(*head(4, 4000, 80)),
    "multiclass_nms-crowded": lambda: _detect(*head(3, 30_000, 5), max_detections=30_000),
    "soft_nms": lambda: cuvision.soft_nms(scene(9000), noise(9000), idxs=np.arange(9000) % 50),
}


# No overlap of such boxes is within rounding of these, but for 0 and 1, which are exact.
THRESHOLDS = (0, 0.1**0.5, 0.5**0.5, 1)


def _scored(draw):
    fmt = draw.choice(UPRIGHT + TURNED)
    count = draw.choice([0, 1, 17, 40] if fmt in TURNED else [0, 1, 33, 300, 1100])
    scores = draw.numbers(count, low=-3, high=3)
    return drawn_boxes(draw, count, fmt=fmt), scores, fmt


def _rule(draw):
    return {
        "metric": draw.choice(["iou", "ios", "probiou"]),
        "method": draw.choice(["greedy", "fast"]),
    }


def _draw_greedy(is_batched):
    def case(draw):
        boxes, scores, fmt = _scored(draw)
        # Whether two rotated boxes that touch overlap at all is a matter of rounding.
        threshold = draw.choice(THRESHOLDS[fmt in TURNED :])
        options = {"fmt": fmt, **_rule(draw)}
        options["max_detections"] = draw.choice([None, None, 0, 3])
        if is_batched:
            options["idxs"] = draw.numbers(len(boxes), low=0, high=2, step=1, special=0)
        expected = lambda: [greedy.nms(boxes, scores, threshold, **options)]
        op = cuvision.batched_nms if is_batched else cuvision.nms
        return call_on_boxes(op, expected, boxes, scores=scores, iou_threshold=threshold, **options)

    return case


def _draw_soft_nms(draw):
    boxes, _, fmt = _scored(draw)
    # Scores far apart and a gentle decay, so that no order is a matter of rounding.
    boxes, scores = boxes[:12], 2.0 ** draw.arrays.permutation(len(boxes[:12]))
    scores, options = scores.astype(draw.any_dtype() if draw.flag() else "f4"), {"sigma": 40.0}
    expected = lambda: decayed.soft_nms(boxes, scores, fmt=fmt, **options)
    call = call_on_boxes(cuvision.soft_nms, expected, boxes, scores=scores, fmt=fmt, **options)
    call.real = np.float32
    return call


def _draw_multiclass_nms(draw):
    fmt, shape = draw.choice(UPRIGHT + TURNED[:1]), (*draw.lengths(1, 3), *draw.lengths(2, 9))
    boxes = drawn_boxes(draw, *shape[: draw.choice([2, 3])], fmt=fmt)
    by_class = draw.numbers(shape[2], low=-1, high=2, special=0)
    options = {
        **_rule(draw),
        "scores": draw.numbers(*shape, low=-3, high=3),
        "iou_threshold": draw.choice([None, *THRESHOLDS[fmt in TURNED :]]),
        "score_threshold": draw.choice([None, -np.inf, 0.25, 1, by_class]),
        "objectness": draw.choice([None, draw.numbers(*shape[:2], low=-1, high=2)]),
        "max_detections": draw.choice([0, 1, 20, 100]),
        "max_per_class": draw.choice([None, 0, 2]),
        "pre_nms_top_k": draw.choice([None, 1, 30]),
        "multi_label": draw.flag(),
        "class_agnostic": draw.flag(),
        "fmt": fmt,
    }
    expected = lambda: list(vars(of_classes.multiclass_nms(boxes, **options)).values())
    return call_on_boxes(cuvision.multiclass_nms, expected, boxes, **options)


def _draw_merge_boxes(draw):
    count = draw.choice([0, 1, 33, 300, 1100])
    boxes = drawn_boxes(draw, count)
    options = {
        "scores": draw.numbers(count, low=0, high=3, special=0),
        "iou_threshold": draw.choice(THRESHOLDS),
        "method": draw.choice(["union", "weighted"]),
        "idxs": draw.choice([None, draw.numbers(count, low=0, high=2, step=1, special=0)]),
        "metric": _rule(draw)["metric"],
    }
    expected = lambda: list(vars(merged.merge_boxes(boxes, **options)).values())
    return call_on_boxes(cuvision.merge_boxes, expected, boxes, **options)


PROPERTIES = {
    "merge_boxes": _draw_merge_boxes,
    "nms": _draw_greedy(False),
    "batched_nms": _draw_greedy(True),
    "soft_nms": _draw_soft_nms,
    "multiclass_nms": _draw_multiclass_nms,
}

"""Boxes for the cases of the box ops and of suppression."""

import numpy as np

from tests.support.draws import Call
from tests.support.scenes import any_scene
from tests.support.variants import FLOAT_NAMES, combinations

UPRIGHT, TURNED = ("xyxy", "xywh", "cxcywh"), ("cxcywhr", "xywhr")
BOX_OPTIONS = {"BOX": FLOAT_NAMES, "WIDTH": (4, 5, 8)}


def shape_variants(**choices):
    """Those of a kernel that is built on any_format.cuh."""
    variants = combinations(**BOX_OPTIONS, GAUSSIAN=(0, 1), **choices)
    return [options for options in variants if options["WIDTH"] < 8 or not options["GAUSSIAN"]]


def metric_for(options):
    return "probiou" if options.get("GAUSSIAN") else "iou"


def boxes_for(options, count):
    fmt = {4: "xyxy", 5: "cxcywhr", 8: "xyxyxyxy"}[options.get("WIDTH", 4)]
    return any_scene(count, fmt, options.get("BOX", "float32")), fmt


def drawn_boxes(draw, *shape, fmt="xyxy", special=0.25):
    """Some are empty or inverted."""
    dtype = draw.choice([draw.dtype, draw.dtype, *draw.integers[:1], *draw.integers[-2:]])
    boxes = draw.numbers(*shape, 4, low=0, high=12, step=1, dtype=dtype, special=special)
    if fmt == "xyxy":
        boxes[..., 2:] += draw.choice([0, 6, 13])
    if fmt in TURNED:
        angles = draw.numbers(*shape, 1, low=-120, high=120, step=1, dtype=dtype, special=special)
        return np.concatenate([boxes, angles], -1)
    return boxes


def call_on_boxes(op, expected, boxes, slack=0, **arguments):
    real = np.float64 if boxes.dtype == np.float64 else np.float32
    first = "boxes1" if "boxes2" in arguments else "boxes"
    return Call(op, {first: boxes, **arguments}, expected, real, slack)

"""This family's rows in the shared tests. ``tests/support/cases.py`` describes the tables."""

from functools import partial

import numpy as np

import cuvision
from cuvision._core.dtypes import compute_dtype_for
from tests.ops.losses.reference import losses as reference
from tests.support.cases import GpuCall, Kernel, both_ways, gradient
from tests.support.draws import Call
from tests.support.helpers import assert_sums, noise
from tests.support.scenes import scene
from tests.support.variants import COMPUTE_NAMES, combinations, is_wide

KINDS = "generalized", "distance", "complete"
REDUCTIONS = "none", "mean", "sum"


def _focal_case(options):
    dtype = np.dtype(options["REAL"])
    arrays = noise(3, 20, 41, dtype=dtype)[..., 1:] * 4, noise(3, 40, 20).swapaxes(1, 2) > 0.5

    def check(backend):
        for reduction in ("none", "mean"):
            loss = backend.call(cuvision.sigmoid_focal_loss, *arrays, reduction=reduction)
            assert_sums(loss, reference.sigmoid_focal_loss(*arrays, reduction=reduction), dtype)
        result = backend.call(cuvision.sigmoid_focal_loss_backward, 1, *arrays, reduction="sum")
        assert_sums(result, reference.sigmoid_focal_loss_backward(1, *arrays), dtype)

    return check


def _iou_case(options):
    dtype = np.dtype(options["BOX"])
    boxes = scene(300).astype(dtype), scene(300)[::-1] / 2

    def check(backend):
        loss = backend.call(cuvision.complete_box_iou_loss, *boxes, "mean")
        assert_sums(loss, reference.iou_loss("complete", *boxes, "mean"), dtype)
        record = backend.call(cuvision.complete_box_iou_loss_backward, 1, *boxes, "sum")
        assert_sums(record.boxes1, reference.iou_loss_backward("complete", 1, *boxes)[0], dtype)

    return check


KERNELS = {
    "losses/add_parts": Kernel(combinations(REAL=COMPUTE_NAMES), _focal_case),
    "losses/focal_loss": Kernel(
        combinations(REAL=COMPUTE_NAMES, INDEX=("int", "int64")), _focal_case, is_wide
    ),
    "losses/iou_loss": Kernel(combinations(BOX=COMPUTE_NAMES), _iou_case),
}

_LOGITS, _BOXES, _ONE_LAUNCH = noise(30, 80), scene(300), (1, 0, 0)
_TARGETS, _HALVES = _LOGITS[::-1] > 0.5, _BOXES[::-1].astype("f2")
GPU_CALLS = {
    "sigmoid_focal_loss": GpuCall(
        cuvision.sigmoid_focal_loss, _LOGITS, _TARGETS, counts=_ONE_LAUNCH, mixes_devices=True
    ),
    "sigmoid_focal_loss-mean": GpuCall(
        partial(cuvision.sigmoid_focal_loss, reduction="mean"),
        _LOGITS,
        _TARGETS,
        counts=(2, 0, 3 * 4),
    ),
    "sigmoid_focal_loss_backward": GpuCall(
        cuvision.sigmoid_focal_loss_backward, _LOGITS, _LOGITS, _TARGETS, counts=_ONE_LAUNCH
    ),
    "sigmoid_focal_loss_backward-number": GpuCall(
        partial(cuvision.sigmoid_focal_loss_backward, 0.5, reduction="sum"),
        _LOGITS,
        _TARGETS,
        counts=(2, 0, 4),
    ),
    "complete_box_iou_loss": GpuCall(
        cuvision.complete_box_iou_loss, _BOXES, _HALVES, counts=_ONE_LAUNCH, mixes_devices=True
    ),
    "complete_box_iou_loss-mean": GpuCall(
        cuvision.complete_box_iou_loss, _BOXES, _HALVES, "mean", counts=(2, 0, 2 * 4)
    ),
    "complete_box_iou_loss_backward": GpuCall(
        gradient(cuvision.complete_box_iou_loss_backward, "boxes1"),
        noise(300),
        _BOXES,
        _HALVES,
        counts=_ONE_LAUNCH,
    ),
    "complete_box_iou_loss_backward-broadcast": GpuCall(
        gradient(cuvision.complete_box_iou_loss_backward, "boxes2"), noise(300), _BOXES, _BOXES[0]
    ),
}


def _both(name, *arrays):
    forward, backward = getattr(cuvision, name), getattr(cuvision, f"{name}_backward")
    return (
        forward(*arrays),
        forward(*arrays, reduction="sum"),
        backward(1, *arrays, reduction="sum"),
    )


THREADED = {
    "sigmoid_focal_loss": lambda: _both(
        "sigmoid_focal_loss", noise(9001, 80), noise(9001, 80, low=0, seed=1)
    ),
    "complete_box_iou_loss": lambda: _both(
        "complete_box_iou_loss", scene(100_001), scene(100_001)[::-1]
    ),
}


def _loss_call(name, is_backward, draw, arguments, shape, expect, real):
    arguments["reduction"] = draw.choice(REDUCTIONS)
    if is_backward:
        shape = shape if arguments["reduction"] == "none" else ()
        grads = draw.data(*shape, may_be_special=False) if shape else draw.uniform(-1, 1)
        arguments = {"grad_output": grads if shape else float(np.float32(grads)), **arguments}
    op = getattr(cuvision, f"{name}_backward" if is_backward else name)
    return Call(op, arguments, lambda: expect(**arguments), real)


def _draw_focal(name, is_backward, draw):
    shape = *draw.lengths(draw.randint(0, 3), 4), draw.choice([0, 1, 7, 80])
    inputs = draw.numbers(*shape, low=-12, high=12, dtype=draw.dtype, special=0)
    targets = draw.whole_numbers(0, 5, shape) / 4
    targets = draw.choice([targets.astype(draw.dtype), targets > 0.5, targets.astype("i8")])
    arguments = {"inputs": inputs, "targets": targets, "alpha": draw.choice([0.25, -1, 1])}
    arguments["gamma"] = draw.choice([2, 0, 0.5, 1.5])
    expect = getattr(reference, f"{name}_backward" if is_backward else name)
    return _loss_call(
        name, is_backward, draw, arguments, shape, lambda **given: [expect(**given)], draw.real
    )


def _draw_iou_loss(name, is_backward, draw):
    def boxes(*shape):
        dtype = draw.choice([draw.dtype, *draw.integers[-2:]])
        corners = draw.numbers(*shape, 2, low=0, high=6, step=1, dtype=dtype)
        sides = draw.numbers(*shape, 2, low=1, high=6, step=1, dtype=dtype, special=0)
        return np.concatenate([corners, corners + sides], -1)

    shape = *draw.lengths(draw.randint(0, 2), 2), draw.choice([0, 1, 5, 17])
    first, second = boxes(*shape), boxes(*shape[draw.randint(0, len(shape)) :])
    arguments = {"boxes1": first, "boxes2": second, "eps": draw.choice([1e-7, 0, 0.25])}
    kind = name.partition("_")[0]
    expect = partial(reference.iou_loss_backward, kind)
    if not is_backward:
        expect = lambda **given: [reference.iou_loss(kind, **given)]
    real = (
        np.float64 if np.float64 == compute_dtype_for(first.dtype) == second.dtype else np.float32
    )
    return _loss_call(name, is_backward, draw, arguments, shape, expect, real)


PROPERTIES = {
    **both_ways(_draw_focal, "sigmoid_focal_loss"),
    **both_ways(_draw_iou_loss, *(f"{kind}_box_iou_loss" for kind in KINDS)),
}

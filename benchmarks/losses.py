"""The rows for the losses and the gradients of boxes. Each times a forward and its backward."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torchvision

import cuvision
from benchmarks import scenes
from benchmarks.case import Case, Row, headline
from benchmarks.gradients import GRADIENT_DIGESTS


def _summed_loss(name: str, make: Callable[[], tuple[Any, ...]], *_: Any) -> Case:
    forward, backward = getattr(cuvision, name), getattr(cuvision, f"{name}_backward")
    wrt = {"wrt": "boxes1"} if "box" in name else {}

    def ours(*arrays: Any) -> Any:
        loss = forward(*arrays, reduction="sum")
        gradient = backward(1.0, *arrays, reduction="sum", **wrt)
        return loss, gradient.boxes1 if wrt else gradient

    def theirs(predicted: torch.Tensor, targets: torch.Tensor) -> Any:
        leaf = predicted.detach().requires_grad_()
        loss = getattr(torchvision.ops, name)(leaf, targets, reduction="sum")
        return loss.detach(), *torch.autograd.grad(loss, leaf)

    return Case(ours, theirs, [make()], digests=GRADIENT_DIGESTS, operands=(1,))


def _logits() -> tuple[Any, ...]:
    logits = np.random.default_rng(0).normal(-4, 2, (90_000, 80)).astype(np.float32)
    return logits, (scenes.noise(90_000, 80) > 0.999).astype(np.float32)


def _pairs() -> tuple[Any, ...]:
    targets = scenes.clustered_boxes(18_000, 300)
    return targets + 8 * scenes.noise(18_000, 4) - 4, targets


def _overlaps(rows: int, columns: int, *_: Any) -> Case:
    def ours(first: Any, second: Any, grads: Any) -> Any:
        overlaps = cuvision.box_iou(first, second)
        return overlaps, *vars(cuvision.box_iou_backward(grads, first, second)).values()

    def theirs(first: torch.Tensor, second: torch.Tensor, grads: torch.Tensor) -> Any:
        leaves = [boxes.detach().requires_grad_() for boxes in (first, second)]
        overlaps = torchvision.ops.box_iou(*leaves)
        return overlaps.detach(), *torch.autograd.grad(overlaps, leaves, grads)

    sets = np.split(scenes.clustered_boxes(rows + columns, 300), [rows])
    return Case(ours, theirs, [(*sets, scenes.noise(rows, columns))], digests=GRADIENT_DIGESTS)


def _row(name: str, label: str, make: Callable[[], tuple[Any, ...]], **fields: Any) -> Row:
    build = functools.partial(_summed_loss, name, make)
    return Row(f"`{name}` and its backward, {label}", build, gpu_dtypes=("float32",), **fields)


ROWS = [
    headline(
        _row("sigmoid_focal_loss", "90,000 × 80", _logits, torch_target=8, is_memory_bound=True)
    ),
    _row("complete_box_iou_loss", "18,000", _pairs, torch_target=8),
    _row("generalized_box_iou_loss", "18,000", _pairs),
    Row(
        "`box_iou` and its backward, 2,000²",
        functools.partial(_overlaps, 2_000, 2_000),
        gpu_dtypes=("float32",),
    ),
]

"""The rows for `ms_deform_attn`, beside its composition from torch's `grid_sample`."""

import functools
from typing import Any

import torch

import cuvision
from benchmarks import scenes
from benchmarks.case import Case, Row, headline
from benchmarks.gradients import GRADIENT_DIGESTS, torch_gradients

_DECODER = [(80, 80), (40, 40), (20, 20)]  # RT-DETR at 640²


def composed(
    sizes: list[tuple[int, int]],
    value: torch.Tensor,
    locations: torch.Tensor,
    weights: torch.Tensor,
) -> torch.Tensor:
    batch, queries = weights.shape[:2]
    # Each head is an image of its own, and its queries and points are a grid.
    planes = value.permute(0, 2, 3, 1).flatten(0, 1).split([h * w for h, w in sizes], 2)
    grids = (2 * locations - 1).transpose(1, 2).flatten(0, 1)
    weights = weights.transpose(1, 2).flatten(0, 1)
    total = 0
    for level, size in enumerate(sizes):
        images = planes[level].unflatten(2, size).contiguous()
        samples = torch.nn.functional.grid_sample(images, grids[:, :, level], align_corners=False)
        total = total + (samples * weights[:, None, :, level]).sum(3)
    return total.reshape(batch, -1, queries).transpose(1, 2).contiguous()


def _forward(sizes: list[tuple[int, int]], batch: int, queries: int | None, *_: Any) -> Case:
    value, _, *samples = scenes.attention(sizes, batch, queries)
    return Case(
        lambda value, *samples: cuvision.ms_deform_attn(value, sizes, *samples),
        functools.partial(composed, sizes),
        [(value, *samples)],
    )


def _backward(sizes: list[tuple[int, int]], batch: int, queries: int | None, *_: Any) -> Case:
    def ours(value: Any, locations: Any, weights: Any, grads: Any) -> Any:
        return cuvision.ms_deform_attn_backward(grads, value, sizes, locations, weights)

    value, _, locations, weights = scenes.attention(sizes, batch, queries)
    grads = scenes.noise(*weights.shape[:2], value[0, 0].size) / 4
    theirs = torch_gradients(functools.partial(composed, sizes))
    return Case(ours, theirs, [(value, locations, weights, grads)], digests=GRADIENT_DIGESTS)


def _row(label: str, *arguments: Any, target: float | None = None) -> Row:
    return Row(label, functools.partial(*arguments), target, gpu_target=target, has_one_form=True)


ROWS = [
    headline(
        _row(
            "`ms_deform_attn`, encoder: 22,223 queries on four levels",
            _forward,
            scenes.ENCODER_LEVELS,
            1,
            None,
            target=3,
        )
    ),
    _row(
        "`ms_deform_attn`, decoder: 4 × 300 queries on three", _forward, _DECODER, 4, 300, target=3
    ),
    _row("`ms_deform_attn_backward`, encoder", _backward, scenes.ENCODER_LEVELS, 1, None),
    _row("`ms_deform_attn_backward`, decoder", _backward, _DECODER, 4, 300),
]

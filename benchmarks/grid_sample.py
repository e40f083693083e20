"""The rows for `grid_sample`."""

import functools

import numpy as np
import torch

import cuvision
from benchmarks import scenes
from benchmarks.case import Case, Row
from benchmarks.runtimes import RUNTIMES, one_node_model


def _build(shape: tuple[int, int, int, int], mode: str, batches: int, with_peers: bool) -> Case:
    batch = shape[0] * batches
    arrays = (scenes.noise(batch, *shape[1:]), scenes.turned_grid(batch, *shape[2:]))
    case = Case(
        functools.partial(cuvision.grid_sample, mode=mode),
        functools.partial(torch.nn.functional.grid_sample, mode=mode, align_corners=False),
        [arrays],
    )
    if with_peers:
        model = one_node_model("GridSample", list(arrays), [], np.float32, mode=mode)
        for name, load in RUNTIMES.items():
            case.peers[name] = functools.partial(functools.partial, load(model))
    return case


def _row(
    shape: tuple[int, int, int, int], mode: str, *targets: float, channels_last: bool = False
) -> Row:
    label = f"`grid_sample`, {'×'.join(map(str, shape))}, {mode}"
    label += ", channels last" if channels_last else ""
    return Row(label, functools.partial(_build, shape, mode), *targets, channels_last=channels_last)


ROWS = [
    _row((1, 3, 1080, 1920), "bilinear", 3, 1, 1.3),
    _row((4, 64, 128, 128), "bilinear", 1.5, 1, 1.3),
    _row((4, 64, 128, 128), "bicubic", 2, 1, 1.3),
    _row((4, 64, 128, 128), "nearest"),
    _row((1, 3, 1080, 1920), "bicubic"),
    _row((1, 3, 1080, 1920), "nearest"),
    _row((1, 3, 1080, 1920), "bilinear", channels_last=True),
    _row((4, 64, 128, 128), "bilinear", channels_last=True),
    _row((2, 3, 481, 643), "bilinear"),
    _row((3, 40, 97, 151), "bilinear"),
]

"""Launches ``box_iou_backward.cu``."""

from typing import NamedTuple

from cuvision._core.dtypes import Array
from cuvision._gpu.loader import (
    MAX_BLOCKS_X,
    capped_grid,
    ceil_div,
    element_strides,
    load_kernel,
)
from cuvision._gpu.sources import constant
from cuvision._ops.boxes.formats import Comparison
from cuvision._ops.boxes.gpu.box_layout import box_layout, shape_options

_SOURCE = "boxes/box_iou_backward"
_THREADS = constant(_SOURCE, "THREADS")
PART = _THREADS  # how many of the other boxes go into one partial sum
_MAX_SHARING = 3  # eight threads read a whole sector of float32 gradients


class GradLayout(NamedTuple):
    image_step: int
    row_step: int
    column_step: int
    images: int
    rows: int
    columns: int


class PartLayout(NamedTuple):
    image_step: int
    part_step: int
    box_step: int


def box_iou_backward(
    grads: Array, own: Array, others: Array, out: Array, comparison: Comparison
) -> None:
    """Fill [B, parts, N, K] `out`. `grads` is [B, N, M], or [B, N] for paired boxes."""
    options, is_paired = shape_options(own, comparison.metric), grads.ndim == 2
    grads = grads[..., None] if is_paired else grads
    inputs = (
        grads, GradLayout._make((*element_strides(grads), *grads.shape)),
        own, box_layout(own, comparison.format),
        others, box_layout(others, comparison.format), comparison.metric,
    )  # fmt: skip
    result = out, PartLayout._make(element_strides(out)[:3])
    if is_paired:
        for start in range(0, grads.size, MAX_BLOCKS_X * _THREADS):
            grid = capped_grid(ceil_div(grads.size - start, _THREADS))
            launch = load_kernel(_SOURCE, "paired_backward", **options)
            launch(grid, (_THREADS,), *inputs, *result, start)
        return
    # This depends on the shape alone, so the order of the sums does not change with the strides.
    sharing = min(others.shape[1].bit_length() - 1, _MAX_SHARING)
    blocks = len(out) * out.shape[1] * ceil_div(own.shape[1], _THREADS >> sharing)
    for first in range(0, blocks, MAX_BLOCKS_X):
        launch = load_kernel(_SOURCE, "pairwise_backward", **options)
        launch(capped_grid(blocks - first), (_THREADS,), *inputs, sharing, *result, first)

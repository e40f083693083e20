"""Launches ``transform_boxes.cu``."""

from typing import NamedTuple

from cuvision._core.devices import contiguous, converted, sent
from cuvision._core.dispatch.placeholders import Placeholder, derived
from cuvision._core.dtypes import Array, compute_dtype_for
from cuvision._core.matrices import MatrixTransform
from cuvision._gpu.loader import MAX_BLOCKS_X, capped_grid, ceil_div, load_kernel, type_name
from cuvision._gpu.matrices import describe_matrices
from cuvision._gpu.sources import constant
from cuvision._ops.boxes.formats import BoxMove
from cuvision._ops.boxes.gpu.box_layout import box_layout

_SOURCE = "boxes/transform_boxes"
_THREADS = constant(_SOURCE, "THREADS")


class Target(NamedTuple):
    clip: tuple[float, ...]
    clip_step: int
    clips: bool
    format: int
    is_widened: bool


def transform_boxes(boxes: Array, mapping: MatrixTransform, move: BoxMove, out: Array) -> None:
    """Fill [B, N, K] `out`. The boxes, the matrices and the sizes may each have a batch of 1."""
    per_image, count = out.shape[1], len(out) * out.shape[1]
    matrices = describe_matrices(mapping, compute_dtype_for(out.dtype), out)
    target = _describe_target(move, out.dtype != boxes.dtype, out)
    launch = load_kernel(_SOURCE, BOX=type_name(boxes.dtype), WIDTH=out.shape[2])
    for first in range(0, count, MAX_BLOCKS_X * _THREADS):
        launch(
            capped_grid(ceil_div(count - first, _THREADS)), (_THREADS,),
            boxes, box_layout(boxes, move.source), first, count, per_image, *matrices, *target, out,
        )  # fmt: skip


def _describe_target(move: BoxMove, is_widened: bool, out: Array) -> tuple[Array | None, Target]:
    """The table of sizes to clip to, and the `Target`. A single size on the host goes by value."""
    target = Target((0, 0), 0, move.clip is not None, move.target, is_widened)
    if move.clip is None:
        return None, target
    sizes = converted(move.clip, out.dtype)
    if type(sizes) is not Placeholder and len(sizes) == 1:
        return None, derived(_with_clip, target, sizes)
    return contiguous(sent(sizes, out, move.clip)), target._replace(clip_step=2 * (len(sizes) > 1))


def _with_clip(target: Target, sizes: Array) -> Target:
    return target._replace(clip=tuple(sizes[0].tolist()))

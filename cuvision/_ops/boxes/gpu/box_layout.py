"""The layout structs and compile options of the box kernels' headers."""

from typing import NamedTuple

from cuvision._core.dtypes import Array, storage_of
from cuvision._gpu.loader import element_strides, type_name
from cuvision._ops.boxes.formats import PROBIOU


class BoxLayout(NamedTuple):
    image_step: int
    box_step: int
    column_step: int
    format: int


def box_layout(boxes: Array, box_format: int) -> BoxLayout:
    """The steps, in elements, of [N, K], [B, N, K] or [B, N, C, K] boxes."""
    steps = element_strides(boxes) if boxes.ndim > 2 else [0, *element_strides(boxes)]
    return BoxLayout(steps[0], steps[1], steps[-1], box_format)


class RowLayout(NamedTuple):
    image_step: int
    box_step: int
    column_step: int
    storage: int


def row_layout(rows: Array) -> RowLayout:
    """Of a [B, N, 4] array."""
    return RowLayout._make((*element_strides(rows), storage_of(rows)))


def box_options(boxes: Array) -> dict[str, str | int]:
    return {"BOX": type_name(boxes.dtype), "WIDTH": boxes.shape[-1]}


def shape_options(boxes: Array, metric: int) -> dict[str, str | int]:
    return {**box_options(boxes), "GAUSSIAN": int(metric == PROBIOU)}

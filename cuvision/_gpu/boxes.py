"""The launch side of ``boxes.cuh``, ``shapes.cuh`` and ``rows.cuh``."""

from typing import Any, NamedTuple

from cuvision._core.boxes import XYXY
from cuvision._core.devices import new_array
from cuvision._core.dtypes import Array, DType
from cuvision._gpu.loader import blocks_for, capped_grid, load_kernel, steps_of, type_name
from cuvision._gpu.sources import constant


class BoxLayout(NamedTuple):
    image_step: int
    box_step: int
    column_step: int
    format: int


def box_layout(boxes: Array, box_format: int) -> BoxLayout:
    """For [N, K], [B, N, K] or [B, N, C, K] boxes."""
    steps = steps_of(boxes) if boxes.ndim > 2 else [0, *steps_of(boxes)]
    return BoxLayout(steps[0], steps[1], steps[-1], box_format)


def shape_options(boxes: Array) -> dict[str, str | int]:
    return {"BOX": type_name(boxes.dtype), "WIDTH": boxes.shape[-1]}


def map_rows(
    op: str, boxes: Array, row: tuple[int, ...], dtype: DType, *options: Any, box_format: int = XYXY
) -> Array:
    """[..., *row] results of the kernel ``op(boxes, layout, count, out, *options)``."""
    result = new_array(boxes, (*boxes.shape[:-1], *row), dtype)
    if result.size:
        rows, threads = boxes.reshape(-1, boxes.shape[-1]), constant(op, "THREADS")
        load_kernel(op, op, BOX=type_name(boxes.dtype))(
            capped_grid(blocks_for(len(rows), threads)), (threads,),
            rows, box_layout(rows, box_format), len(rows), result, *options,
        )  # fmt: skip
    return result

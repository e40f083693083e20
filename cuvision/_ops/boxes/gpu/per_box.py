"""Launches the kernels that are built on ``per_box.cuh``: a thread for each box."""

from typing import Any

import cupy
import numpy as np

from cuvision._core.devices import new_array
from cuvision._core.dtypes import Array, DType, compute_dtype_for
from cuvision._gpu.loader import capped_grid, ceil_div, load_kernel, type_name
from cuvision._gpu.sources import constant
from cuvision._ops.boxes.formats import WIDTHS, XYXY, gradient_map
from cuvision._ops.boxes.gpu.box_layout import box_layout


def box_area(boxes: Array, box_format: int) -> Array:
    return _map_boxes("box_area", boxes, (), compute_dtype_for(boxes.dtype), box_format=box_format)


def box_convert(boxes: Array, source: int, target: int) -> Array:
    return _map_boxes(
        "box_convert", boxes, (WIDTHS[target],), boxes.dtype, target, box_format=source
    )


def box_convert_backward(grads: Array, source: int, target: int) -> Array:
    weights = gradient_map(source, target)
    return _map_boxes("box_convert", grads, (4,), grads.dtype, weights, kernel="map_axes")


def clip_boxes_to_image(boxes: Array, height: float, width: float) -> Array:
    return _map_boxes("clip_boxes_to_image", boxes, (4,), boxes.dtype, height, width)


def remove_small_boxes(boxes: Array, min_size: float) -> Array:
    is_large = _map_boxes("remove_small_boxes", boxes, (), np.dtype(np.uint8), min_size)
    return boxes.plan.call(cupy.flatnonzero, is_large)


def _map_boxes(
    op: str,
    boxes: Array,
    item_shape: tuple[int, ...],
    dtype: DType,
    *options: Any,
    box_format: int = XYXY,
    kernel: str = "",
) -> Array:
    """Launch ``op(boxes, layout, count, out, *options)``, and return [..., *item_shape] `out`."""
    result = new_array(boxes, (*boxes.shape[:-1], *item_shape), dtype)
    if result.size:
        rows, threads = boxes.reshape(-1, boxes.shape[-1]), constant(f"boxes/{op}", "THREADS")
        load_kernel(f"boxes/{op}", kernel, BOX=type_name(boxes.dtype))(
            capped_grid(ceil_div(len(rows), threads)), (threads,),
            rows, box_layout(rows, box_format), len(rows), result, *options,
        )  # fmt: skip
    return result

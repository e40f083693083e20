"""Launches ``box_area.cu``."""

from cuvision._core.dtypes import Array, compute_dtype
from cuvision._gpu.boxes import map_rows


def box_area(boxes: Array, box_format: int) -> Array:
    return map_rows("box_area", boxes, (), compute_dtype(boxes.dtype), box_format=box_format)

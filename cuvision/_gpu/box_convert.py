"""Launches ``box_convert.cu``."""

from cuvision._core.boxes import WIDTHS
from cuvision._core.dtypes import Array
from cuvision._gpu.boxes import map_rows


def box_convert(boxes: Array, source: int, target: int) -> Array:
    return map_rows("box_convert", boxes, (WIDTHS[target],), boxes.dtype, target, box_format=source)

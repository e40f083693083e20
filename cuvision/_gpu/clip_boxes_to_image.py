"""Launches ``clip_boxes_to_image.cu``."""

from cuvision._core.dtypes import Array
from cuvision._gpu.boxes import map_rows


def clip_boxes_to_image(boxes: Array, height: float, width: float) -> Array:
    return map_rows("clip_boxes_to_image", boxes, (4,), boxes.dtype, height, width)

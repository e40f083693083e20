"""Launches ``remove_small_boxes.cu``."""

import cupy
import numpy as np

from cuvision._core.dtypes import Array
from cuvision._gpu.boxes import map_rows


def remove_small_boxes(boxes: Array, min_size: float) -> Array:
    is_large = map_rows("remove_small_boxes", boxes, (), np.dtype(np.uint8), min_size)
    return boxes.plan.call(cupy.flatnonzero, is_large)

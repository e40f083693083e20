"""Filtering boxes by size."""

import numpy as np

from cuvision._core.dtypes import INDEX, Array
from cuvision._cpu.jit import DenseOutput, Input, kernel
from cuvision._cpu.memory import peek, store


def remove_small_boxes(boxes: Array, min_size: float) -> Array:
    indices = np.empty(len(boxes), INDEX)
    return indices[: _find_large(boxes, min_size, indices)].copy()


@kernel
def _find_large(boxes: Input, min_size: float, indices: DenseOutput) -> int:
    count = 0
    for box in range(len(boxes)):
        width = peek(boxes, (box, 2)) - peek(boxes, (box, 0))
        height = peek(boxes, (box, 3)) - peek(boxes, (box, 1))
        store(indices, (count,), box)
        count += (width >= min_size) & (height >= min_size)
    return count

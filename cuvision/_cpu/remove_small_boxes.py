"""Filtering boxes by size."""

import numpy as np

from cuvision._core.dtypes import INDEX, Array
from cuvision._cpu.jit import DenseOutput, Input, kernel
from cuvision._cpu.memory import peek, store, zero_of
from cuvision._cpu.simd import cast, lowest_bit, minimum

_RUN = 64


def remove_small_boxes(boxes: Array, min_size: float) -> Array:
    indices = np.empty(len(boxes), INDEX)
    indices.resize(_find_large(boxes, min_size, indices), refcheck=False)
    return indices


@kernel
def _find_large(boxes: Input, min_size: float, indices: DenseOutput) -> int:
    count, least = 0, cast(min_size, zero_of(boxes))
    # In runs, so that the loads do not queue behind stores whose addresses they decide.
    for first in range(0, len(boxes), _RUN):
        large = 0
        for box in range(first, minimum(first + _RUN, len(boxes))):
            width = peek(boxes, (box, 2)) - peek(boxes, (box, 0))
            height = peek(boxes, (box, 3)) - peek(boxes, (box, 1))
            large |= ((width >= least) & (height >= least)) << (box - first)
        while large:
            store(indices, (count,), first + lowest_bit(large))
            count, large = count + 1, large & (large - 1)
    return count

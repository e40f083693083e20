"""The boxes around masks."""

import functools

import numpy as np

from cuvision._core.dtypes import FLOAT32, Array
from cuvision._cpu.jit import DenseOutput, Input, Static, kernel
from cuvision._cpu.simd.memory import load, load_scalar, store
from cuvision._cpu.simd.vectors import highest_bit, lowest_bit, mask_bits, maximum, minimum
from cuvision._cpu.threads import parallel_for
from cuvision._ops.masks.cpu.bits import COST_PER_BYTE, comparable, is_column_major


def masks_to_boxes(masks: Array) -> Array:
    masks, is_by_column = comparable(masks), is_column_major(masks)
    result = np.empty((len(masks), 4), FLOAT32)
    lines = masks.swapaxes(1, 2) if is_by_column else masks
    work = functools.partial(
        _find_boxes, lines, int(is_by_column), result, min(128 // masks.itemsize, 64)
    )
    parallel_for(work, 0, len(masks), masks.nbytes * COST_PER_BYTE)
    return result


@kernel
def _find_boxes(
    masks: Input, line_axis: int, out: DenseOutput, lanes: Static, start: int, stop: int
) -> None:
    """`line_axis` is 0 if the last axis of `masks` is x, or 1 if the masks were transposed."""
    _, height, width = masks.shape
    is_vectorised = masks.strides[2] == masks.itemsize and width >= lanes
    for mask in range(start, stop):
        left, right, top, bottom = width, -1, height, -1
        for y in range(height):
            for x in range(0, width, lanes if is_vectorised else 1):
                if is_vectorised:
                    x = minimum(x, width - lanes)  # the last vector overlaps the one before
                    bits = mask_bits(load(masks, (mask, y, x), lanes) != 0)
                else:
                    bits = int(load_scalar(masks, (mask, y, x)) != 0)
                if bits:
                    left = minimum(left, x + lowest_bit(bits))
                    right = maximum(right, x + highest_bit(bits))
                    top, bottom = minimum(top, y), y
        for column, edge in enumerate((left, top, right, bottom)):
            store(out, (mask, column ^ line_axis), edge if bottom >= 0 else 0)

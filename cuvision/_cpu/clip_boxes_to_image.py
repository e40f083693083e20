"""Clipping boxes to an image."""

from cuvision._core.dtypes import Array
from cuvision._cpu.jit import DenseOutput, Input, kernel
from cuvision._cpu.memory import peek, store, zero_of
from cuvision._cpu.rows import map_rows
from cuvision._cpu.simd import cast, maximum, minimum


def clip_boxes_to_image(boxes: Array, height: float, width: float) -> Array:
    return map_rows(_clip, boxes, (4,), boxes.dtype, height, width)


@kernel
def _clip(
    boxes: Input, out: DenseOutput, height: float, width: float, start: int, stop: int
) -> None:
    zero = zero_of(boxes)
    for box in range(start, stop):
        for column in range(4):
            # With the coordinate as the bound, NaN stays NaN.
            edge = cast(height if column % 2 else width, zero)
            store(out, (box, column), minimum(edge, maximum(zero, peek(boxes, (box, column)))))

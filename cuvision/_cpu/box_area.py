"""The areas of boxes."""

from cuvision._core.boxes import XYXY, XYXYXYXY
from cuvision._core.dtypes import Array, compute_dtype
from cuvision._cpu.boxes import cross
from cuvision._cpu.jit import DenseOutput, Input, kernel
from cuvision._cpu.memory import peek, store
from cuvision._cpu.rows import map_rows


def box_area(boxes: Array, box_format: int) -> Array:
    return map_rows(_measure, boxes, (), compute_dtype(boxes.dtype), box_format)


@kernel
def _measure(boxes: Input, out: DenseOutput, box_format: int, start: int, stop: int) -> None:
    for box in range(start, stop):
        x, y = peek(boxes, (box, 0)), peek(boxes, (box, 1))
        third, fourth = peek(boxes, (box, 2)), peek(boxes, (box, 3))
        if box_format == XYXYXYXY:
            first = peek(boxes, (box, 4)) - x, peek(boxes, (box, 5)) - y
            second = peek(boxes, (box, 6)) - third, peek(boxes, (box, 7)) - fourth
            store(out, (box,), abs(cross(first, second)) / 2)
        else:
            store(out, (box,), (third - x) * (fourth - y) if box_format == XYXY else third * fourth)

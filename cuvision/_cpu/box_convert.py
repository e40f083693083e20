"""Conversion between box formats. The twin of ``raw_kernels/box_convert.cu``."""

import math

from cuvision._core.boxes import CXCYWH, CXCYWHR, WIDTHS, XYWH, XYXY, XYXYXYXY
from cuvision._core.dtypes import Array
from cuvision._cpu.boxes import read_four
from cuvision._cpu.functions import arctan2, cos_sin, within_a_turn
from cuvision._cpu.jit import DenseOutput, Input, kernel
from cuvision._cpu.memory import gather, peek, scatter, store, zero_of
from cuvision._cpu.rows import map_rows
from cuvision._cpu.simd import cast, lane_numbers, minimum, square_root, where

_LANES = 8


def box_convert(boxes: Array, source: int, target: int) -> Array:
    convert = _convert_aligned if WIDTHS[source] == 4 else _convert_rotated
    return map_rows(convert, boxes, (WIDTHS[target],), boxes.dtype, source, target)


@kernel
def _convert_aligned(
    boxes: Input, out: DenseOutput, source: int, target: int, start: int, stop: int
) -> None:
    half = cast(0.5, zero_of(boxes))
    for box in range(start, stop):
        for axis in range(2):
            first, second = peek(boxes, (box, axis)), peek(boxes, (box, axis + 2))
            if source == XYXY:
                low, centre, high, size = first, (first + second) * half, second, second - first
            elif source == XYWH:
                low, centre, high, size = first, first + second * half, first + second, second
            else:
                low, centre, high, size = (
                    first - second * half,
                    first,
                    first + second * half,
                    second,
                )
            store(out, (box, axis), centre if target == CXCYWH else low)
            store(out, (box, axis + 2), high if target == XYXY else size)


@kernel
def _convert_rotated(
    boxes: Input, out: DenseOutput, source: int, target: int, start: int, stop: int
) -> None:
    for first in range(start, stop, _LANES):
        indices = minimum(lane_numbers(_LANES) + first, stop - 1)
        rows, places = indices * boxes.strides[0], indices * out.strides[0]
        x, y, width, height = read_four(boxes, rows, 0)
        # `along` and `across` are the edges from the corner (x, y).
        if source == XYXYXYXY:
            x2, y2, x3, y3 = read_four(boxes, rows, 4)
            along, across = (width - x, height - y), (x2 - width, y2 - height)
            is_mirrored = along[0] * across[1] < along[1] * across[0]
            x, y = where(is_mirrored, x3, x), where(is_mirrored, y3, y)
            across = (
                where(is_mirrored, 0 - across[0], across[0]),
                where(is_mirrored, 0 - across[1], across[1]),
            )
            width = square_root(along[0] * along[0] + along[1] * along[1])
            height = square_root(across[0] * across[0] + across[1] * across[1])
            # With no width, the other edge gives the direction.
            rise, run = (
                where(width > 0, 0 - along[1], across[0]),
                where(width > 0, along[0], across[1]),
            )
            angle = arctan2(rise, run) * (180 / math.pi)
        else:
            angle = gather(boxes, 4 * boxes.strides[1], rows, 1)
            cos, sin = cos_sin(within_a_turn(angle), 0)
            along, across = (width * cos, 0 - width * sin), (height * sin, height * cos)
        if source == CXCYWHR or target == CXCYWHR:
            lead = 0.5 if target == CXCYWHR else -0.5
            x, y = x + (along[0] + across[0]) * lead, y + (along[1] + across[1]) * lead

        if target == XYXYXYXY:
            values = (
                x, y, x + along[0], y + along[1],
                x + along[0] + across[0], y + along[1] + across[1], x + across[0], y + across[1],
            )  # fmt: skip
        else:
            values = (x, y, width, height, angle, angle, angle, angle)
        for column in range(out.shape[1]):
            scatter(out, column * out.itemsize, places, values[column])

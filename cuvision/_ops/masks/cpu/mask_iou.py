"""Overlaps of masks, by counting the bits that they share."""

import functools
from typing import NamedTuple

import numpy as np

from cuvision._core.dtypes import INDEX, Array
from cuvision._cpu.jit import DenseInput, DenseOutput, kernel
from cuvision._cpu.simd.memory import load_scalar, store
from cuvision._cpu.simd.vectors import count_bits, maximum, minimum
from cuvision._cpu.threads import parallel_for
from cuvision._ops.masks.cpu.bits import (
    COST_PER_BYTE,
    comparable,
    empty_bits,
    is_column_major,
    pack_bits,
)
from cuvision._ops.masks.params import IOS, IOU, with_joined_lines

_COST_PER_WORD = 0.3  # nanoseconds


class BitMasks(NamedTuple):
    bits: DenseInput  # [N, words]
    summaries: DenseInput  # [N, 3]: the area, the first word that has a bit, and the last plus 1


def mask_iou(first: Array, second: Array, metric: int, out: Array) -> None:
    sets = [comparable(first), comparable(second)]
    if is_column_major(max(sets, key=len)):
        sets = [masks.swapaxes(1, 2) for masks in sets]
    sets = with_joined_lines(sets)
    rows = _packed(sets[0])
    columns = rows if second is first else _packed(sets[1])
    cost = out.size * rows.bits.shape[1] * _COST_PER_WORD
    parallel_for(functools.partial(_compare, rows, columns, metric, out), 0, out.size, cost)


def _packed(masks: Array) -> BitMasks:
    bits, summaries = empty_bits(masks), np.empty((len(masks), 3), INDEX)
    words, lines = bits.reshape(len(masks), -1), masks.shape[1]

    def work(start: int, stop: int) -> None:
        pack_bits(masks, bits, start * lines, stop * lines)
        _summarise(words, summaries, start, stop)

    parallel_for(work, 0, len(masks), masks.nbytes * COST_PER_BYTE)
    return BitMasks(words, summaries)


@kernel
def _summarise(bits: DenseInput, summaries: DenseOutput, start: int, stop: int) -> None:
    for mask in range(start, stop):
        first, end, area = 0, bits.shape[1], 0
        while first < end and not load_scalar(bits, (mask, first)):
            first += 1
        while first < end and not load_scalar(bits, (mask, end - 1)):
            end -= 1
        for word in range(first, end):
            area += count_bits(load_scalar(bits, (mask, word)))
        for column, value in enumerate((area, first, end)):
            store(summaries, (mask, column), value)


@kernel
def _compare(
    rows: BitMasks, columns: BitMasks, metric: int, out: DenseOutput, start: int, stop: int
) -> None:
    """Fill pairs [start, stop), reading only the words between both masks' first and last bits."""
    row, column = divmod(start, out.shape[1])
    for _ in range(start, stop):
        own, other = rows.summaries[row], columns.summaries[column]
        inter = 0
        for word in range(
            maximum(load_scalar(own, (1,)), load_scalar(other, (1,))),
            minimum(load_scalar(own, (2,)), load_scalar(other, (2,))),
        ):
            both = load_scalar(rows.bits, (row, word)) & load_scalar(columns.bits, (column, word))
            inter += count_bits(both)
        divisor, other_area = load_scalar(own, (0,)), load_scalar(other, (0,))
        if metric == IOU:
            divisor += other_area - inter
        elif metric == IOS:
            divisor = minimum(divisor, other_area)
        store(out, (row, column), inter / divisor if divisor else 0.0)
        row, column = (row, column + 1) if column + 1 < out.shape[1] else (row + 1, 0)

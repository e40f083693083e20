"""Where masks change between clear and set, in column-major order.

A row-major mask is never transposed. Its changes are found row by row, as the bits that differ from
the row above, and a counting sort by column puts them in order.
"""

from collections.abc import Iterator

import numpy as np

from cuvision._core.dtypes import INDEX, Array
from cuvision._cpu.jit import DenseInput, DenseOutput, inline, kernel
from cuvision._cpu.simd.memory import load_scalar, store
from cuvision._cpu.simd.vectors import lowest_bit
from cuvision._cpu.threads import get_num_threads, run_tasks, threads_for
from cuvision._ops.masks.cpu.bits import (
    COST_PER_BYTE,
    WORD,
    comparable,
    empty_bits,
    is_column_major,
    pack_bits,
)

_PIXELS_PER_TASK = 1 << 22  # their bits stay in the L2 cache
_TASKS_PER_THREAD = 8  # at a time, which bounds the memory for masks with very many changes
_COUNT_ONLY = np.empty(0, INDEX)


def find_changes(masks: Array) -> Iterator[tuple[Array, Array]]:
    """For each group of masks: each change's x * H + y, and where each mask's changes end."""
    per_task = max(_PIXELS_PER_TASK // masks[0].size, 1)
    groups = [masks[first : first + per_task] for first in range(0, len(masks), per_task)]
    at_once, found = _TASKS_PER_THREAD * get_num_threads(), {}

    def work(numbers: Iterator[int]) -> None:
        for number in numbers:
            found[number] = _changes_in(groups[number])

    for first in range(0, len(groups), at_once):
        numbers = range(len(groups))[first : first + at_once]
        run_tasks(work, numbers, threads_for(masks.nbytes * COST_PER_BYTE))
        yield from map(found.pop, numbers)


def _changes_in(masks: Array) -> tuple[Array, Array]:
    (count, height, width), is_by_column = masks.shape, is_column_major(masks)
    lines = comparable(masks.swapaxes(1, 2) if is_by_column else masks)
    bits, cursors = empty_bits(lines), np.zeros(count * width + 1, INDEX)
    pack_bits(lines, bits, 0, count * lines.shape[1])
    _visit_changes(bits, height, width, is_by_column, cursors[1:], _COUNT_ONLY)
    cursors = cursors.cumsum()
    ends, changes = cursors[width::width].copy(), np.empty(cursors[-1], INDEX)
    if len(changes):
        _visit_changes(bits, height, width, is_by_column, cursors, changes)
    return changes, ends


@inline
def _shifted(bits: Array, mask: int, line: int, word: int, carry: int) -> int:
    """A word of a line whose bits have all moved up by one, with `carry` in the first place."""
    if word:
        carry = load_scalar(bits, (mask, line, word - 1)) >> (WORD - 1) & 1
    return int(load_scalar(bits, (mask, line, word)) << 1 | carry)


@kernel
def _visit_changes(
    bits: DenseInput,
    height: int,
    width: int,
    is_by_column: bool,
    cursors: DenseOutput,
    changes: DenseOutput,
) -> None:
    """Advance a column's cursor for each of its changes. Unless `changes` is empty, fill it too."""
    count, lines, words = bits.shape
    last_bit = ((height if is_by_column else width) - 1) % WORD
    for mask in range(count):
        carry = 0
        for line in range(lines):
            for word in range(words):
                # Each pixel's predecessor. That of a column's top is the last column's bottom.
                if is_by_column:
                    before = _shifted(bits, mask, line, word, carry)
                elif line:
                    before = load_scalar(bits, (mask, line - 1, word))
                else:
                    before = _shifted(bits, mask, lines - 1, word, 0)
                changed = load_scalar(bits, (mask, line, word)) ^ before
                if changed and word == words - 1:
                    changed &= ~(-2 << last_bit)
                while changed:
                    along = word * WORD + lowest_bit(changed)
                    x, y = (line, along) if is_by_column else (along, line)
                    cursor = load_scalar(cursors, (mask * width + x,))
                    store(cursors, (mask * width + x,), cursor + 1)
                    if len(changes):
                        store(changes, (cursor,), x * height + y)
                    changed &= changed - 1
            carry = load_scalar(bits, (mask, line, words - 1)) >> last_bit & 1

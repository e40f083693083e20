"""COCO's compressed text for run lengths.

Runs alternate between clear and set, starting with a clear one that may be empty. From the fourth
on, each is written as its difference from the run two before. A number is written in two's
complement, five bits to a character and the lowest first. A sixth bit says that more follow.
"""

import numpy as np

from cuvision._core.dtypes import INDEX, UINT8, Array
from cuvision._cpu.jit import DenseInput, DenseOutput, kernel
from cuvision._cpu.simd.memory import load_scalar, store

_FIRST_CHARACTER, _MORE = ord("0"), 32


def spell(changes: Array, ends: Array, pixels: int) -> tuple[str, list[int]]:
    """The text of some masks, all joined, and where each mask's part of it ends.

    `changes` are the positions at which the masks change, and each mask's end at its `ends`.
    """
    longest = pixels.bit_length() // 5 + 1
    text, text_ends = (
        np.empty((len(changes) + len(ends)) * longest, UINT8),
        np.empty_like(ends, INDEX),
    )
    length = _write_text(changes, ends, pixels, text.view(np.int8), text_ends)
    return str(text[:length].data, "ascii"), text_ends.tolist()


@kernel
def _write_text(
    changes: DenseInput, ends: DenseInput, pixels: int, text: DenseOutput, text_ends: DenseOutput
) -> int:
    length = first = 0
    for mask in range(len(ends)):
        end = load_scalar(ends, (mask,))
        start = previous = before_previous = 0
        for change in range(first, end + 1):
            stop = load_scalar(changes, (change,)) if change < end else pixels
            number = stop - start - (before_previous if change - first > 2 else 0)
            start, previous, before_previous = stop, stop - start, previous
            while not -16 <= number < 16:
                store(text, (length,), _FIRST_CHARACTER + _MORE + (number & 31))
                length, number = length + 1, number >> 5
            store(text, (length,), _FIRST_CHARACTER + (number & 31))
            length += 1
        store(text_ends, (mask,), length)
        first = end
    return length

"""Reading masks' pixels as bits."""

import numpy as np

from cuvision._core.dtypes import INDEX, Array, is_float
from cuvision._cpu.jit import DenseOutput, Input, kernel
from cuvision._cpu.simd.memory import load, load_scalar, prefetch, store
from cuvision._cpu.simd.vectors import mask_bits, minimum

COST_PER_BYTE = 0.05  # nanoseconds
WORD = 64  # bits
_PREFETCH_BYTES = 2048  # how far ahead; the hardware prefetcher starts afresh on each page


def comparable(masks: Array) -> Array:
    """The masks in a dtype that kernels can compare with zero."""
    if masks.dtype.kind in "biu":
        # Kernels load signed integers unconverted, except int16, which they would read as bfloat16.
        return masks.view("u2" if masks.itemsize == 2 else f"i{masks.itemsize}")
    return masks if is_float(masks.dtype) else (masks != 0).view(np.int8)  # long doubles


def is_column_major(masks: Array) -> bool:
    return bool(masks.strides[1] == masks.itemsize != masks.strides[2])


def empty_bits(masks: Array) -> Array:
    """Room for [N, lines, length] masks, with each line padded to whole words."""
    count, lines, length = masks.shape
    return np.empty((count, lines, -(-length // WORD)), INDEX)


@kernel
def pack_bits(masks: Input, bits: DenseOutput, start: int, stop: int) -> None:
    """Pack lines [start, stop) of `comparable` masks. Lines are numbered across all the masks."""
    _, lines, length = masks.shape
    is_vectorised = masks.strides[2] == masks.itemsize and length >= WORD
    mask, line = divmod(start, lines)
    for _ in range(start, stop):
        origin = mask * masks.strides[0] + line * masks.strides[1]
        for word in range(bits.shape[2]):
            first = word * WORD
            if is_vectorised:
                # The last vector overlaps the one before, and the repeated bits are shifted out.
                at = minimum(first, length - WORD)
                prefetch(masks, origin + at * masks.itemsize + _PREFETCH_BYTES)
                packed = mask_bits(load(masks, origin + at * masks.itemsize, WORD) != 0)
                packed = np.int64(np.uint64(packed) >> np.uint64(first - at))
            else:
                packed = np.int64(0)
                for bit in range(minimum(length - first, WORD)):
                    packed |= np.int64(load_scalar(masks, (mask, line, first + bit)) != 0) << bit
            store(bits, (mask, line, word), packed)
        mask, line = (mask, line + 1) if line + 1 < lines else (mask + 1, 0)

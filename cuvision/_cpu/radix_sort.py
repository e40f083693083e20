"""A stable LSD radix sort of int64 entries, each of which packs a key and an index.

NumPy's vectorised sort took four times as long on Zen 4, and would also sort the index bits.
"""

import numpy as np

from cuvision._core.dtypes import Array
from cuvision._cpu.jit import DenseOutput, inline, kernel
from cuvision._cpu.simd.memory import load_first, load_scalar, local_array, store
from cuvision._cpu.simd.vectors import Vector, lane_numbers, minimum, where

# An entry has a key of up to 32 bits in its high bits, and an index in its low bits.
INDEX_BITS = 31
INDEX_MASK = 2**INDEX_BITS - 1

_WIDE_DIGIT = 11  # bits; its counters still fit the first-level cache
_COUNTERS = 2**_WIDE_DIGIT


def sort_entries(entries: Array, key_bits: int) -> Array:
    """Sort `entries` by ascending key, and return the result. `entries` is overwritten."""
    spare = np.empty_like(entries)
    return spare if _sort_kernel(entries, spare, key_bits) else entries


@inline
def read_indices(entries: Array, start: int, lanes: int) -> Vector:
    """The indices of `lanes` entries from `start`. Lanes past the end repeat the first index."""
    count = minimum(len(entries) - start, lanes)
    loaded = load_first(entries, (start,), count, lanes)
    return where(lane_numbers(lanes) < count, loaded, load_scalar(entries, (start,))) & INDEX_MASK


def _sort(source: DenseOutput, target: DenseOutput, key_bits: int) -> bool:
    """Each pass moves the entries to the other array. Return whether they end up in `target`."""
    # Each pass also has to scan its counters, so short arrays take narrow digits.
    digit_bits = _WIDE_DIGIT if len(source) > 2000 else 8 if len(source) > 40 else 4
    passes = (key_bits + digit_bits - 1) // digit_bits
    counters = local_array(np.int32(0), (2, _COUNTERS))
    mask = (1 << digit_bits) - 1
    for digit in range(mask + 1):
        store(counters, (0, digit), 0)
    for position in range(len(source)):
        at = (0, load_scalar(source, (position,)) >> INDEX_BITS & mask)
        store(counters, at, load_scalar(counters, at) + 1)
    for done in range(passes):
        shift, current, following = INDEX_BITS + done * digit_bits, done & 1, ~done & 1
        total = 0
        for digit in range(mask + 1):
            count = load_scalar(counters, (current, digit))
            store(counters, (current, digit), total)
            store(counters, (following, digit), 0)
            total += count
        for position in range(len(source)):
            entry = load_scalar(source, (position,))
            at = (current, entry >> shift & mask)
            destination = load_scalar(counters, at)
            store(counters, at, destination + 1)
            store(target, (destination,), entry)
            # Counting the next digit here hides the latency of the counter update above.
            at = (following, entry >> shift >> digit_bits & mask)
            store(counters, at, load_scalar(counters, at) + 1)
        source, target = target, source
    return passes % 2 == 1


_sort_kernel, sort_inline = kernel(_sort), inline(_sort)

"""A stable radix sort of indices that carry their keys.

NumPy's vectorised sort took four times as long on Zen 4, and would also sort the index bits.
"""

import numpy as np

from cuvision._core.dtypes import Array
from cuvision._cpu.jit import DenseOutput, inline, kernel
from cuvision._cpu.memory import load_first, local_array, peek, store
from cuvision._cpu.simd import Vector, lane_numbers, minimum, where

# An entry is an int64: a key of up to 32 bits, above an index.
INDEX_BITS = 31
INDEX_MASK = 2**INDEX_BITS - 1

_WIDE_DIGIT = 11  # bits; its counters still fit the first-level cache
_COUNTERS = 2**_WIDE_DIGIT


def sort_entries(entries: Array, key_bits: int) -> Array:
    """`entries`, which this overwrites, by rising key."""
    spare = np.empty_like(entries)
    return spare if _sort_kernel(entries, spare, key_bits) else entries


@inline
def read_indices(entries: Array, start: int, lanes: int) -> Vector:
    """The indices of a vector of entries. Past the end, the first of them stands again."""
    count = minimum(len(entries) - start, lanes)
    loaded = load_first(entries, (start,), count, lanes)
    return where(lane_numbers(lanes) < count, loaded, peek(entries, (start,))) & INDEX_MASK


def _sort(source: DenseOutput, target: DenseOutput, key_bits: int) -> bool:
    """Each pass moves the entries to the other array. Return whether they end up in `target`."""
    # A pass costs its counters as well as its entries, so short arrays take narrow digits.
    digit_bits = _WIDE_DIGIT if len(source) > 2000 else 8 if len(source) > 40 else 4
    passes = (key_bits + digit_bits - 1) // digit_bits
    places = local_array(np.int32(0), (2, _COUNTERS))
    mask = (1 << digit_bits) - 1
    for digit in range(mask + 1):
        store(places, (0, digit), 0)
    for position in range(len(source)):
        at = (0, peek(source, (position,)) >> INDEX_BITS & mask)
        store(places, at, peek(places, at) + 1)
    for done in range(passes):
        shift, own, following = INDEX_BITS + done * digit_bits, done & 1, ~done & 1
        total = 0
        for digit in range(mask + 1):
            count = peek(places, (own, digit))
            store(places, (own, digit), total)
            store(places, (following, digit), 0)
            total += count
        for position in range(len(source)):
            entry = peek(source, (position,))
            at = (own, entry >> shift & mask)
            place = peek(places, at)
            store(places, at, place + 1)
            store(target, (place,), entry)
            # Counting the next digit here fills the wait for the counter above.
            at = (following, entry >> shift >> digit_bits & mask)
            store(places, at, peek(places, at) + 1)
        source, target = target, source
    return passes % 2 == 1


_sort_kernel, sort_inline = kernel(_sort), inline(_sort)

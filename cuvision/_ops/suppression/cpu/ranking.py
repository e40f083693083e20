"""Ranking scores, and grouping labels into classes.

Scores are ranked in descending order, with NaN first and ties going to the lower index.
"""

import numpy as np

from cuvision._core.devices import converted
from cuvision._core.dtypes import INDEX, Array, ranking_dtype
from cuvision._cpu.jit import DenseOutput, Input, kernel
from cuvision._cpu.radix_sort import INDEX_BITS, INDEX_MASK, sort_entries
from cuvision._cpu.simd.math import descending_key
from cuvision._cpu.simd.memory import load_scalar, store

NO_LABELS = np.empty(0, INDEX)


def rank(scores: Array) -> Array:
    """The indices of `scores`, best first, as radix sort entries with a key in their high bits."""
    scores = converted(scores, ranking_dtype(scores.dtype))
    entries = np.arange(len(scores), dtype=INDEX)
    for shift in (0, 32) if scores.itemsize == 8 else (32,):
        _set_keys(scores, shift, entries)
        entries = sort_entries(entries, 32)
    return entries


def label_keys(labels: Array) -> Array:
    """An int64 key for each label. Two keys are equal only if their labels are."""
    if labels.dtype.kind in "iub":
        return labels.astype(INDEX, copy=False)
    keys = np.empty(len(labels), INDEX)
    _write_keys(converted(labels, ranking_dtype(labels.dtype)), keys)
    return keys


def group_by_label(keys: Array, order: Array) -> tuple[Array, Array]:
    """Stably sort the indices of `order` by label.

    Return the sorted indices, and the offset at which each class starts, then ``len(order)``.
    """
    # Labels are mostly small, so only a few of their 64 bits need sorting.
    differing = int(np.bitwise_or.reduce(keys ^ keys[0])) % 2**64 or 1
    entries = order.copy()
    for shift in range((differing & -differing).bit_length() - 1, differing.bit_length(), 32):
        _set_keys(keys, shift, entries)
        entries = sort_entries(entries, min(differing.bit_length() - shift, 32))
    entries &= INDEX_MASK
    grouped = keys[entries]
    changes = np.flatnonzero(grouped[1:] != grouped[:-1]) + 1
    return entries, np.concatenate(([0], changes, [len(order)]))


@kernel
def _set_keys(scores: Input, shift: int, entries: DenseOutput) -> None:
    for position in range(len(entries)):
        index = load_scalar(entries, (position,)) & INDEX_MASK
        key = descending_key(load_scalar(scores, (index,))) >> shift & 0xFFFF_FFFF
        store(entries, (position,), key << INDEX_BITS | index)


@kernel
def _write_keys(labels: Input, keys: DenseOutput) -> None:
    for index in range(len(keys)):
        store(keys, (index,), descending_key(load_scalar(labels, (index,))))

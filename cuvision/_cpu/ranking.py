"""The order that suppression visits scores in, and the classes that it splits labels into.

Scores fall, NaN is first, and ties go to the lower index.
"""

from typing import Any

import numpy as np
from numba import types

from cuvision._core.devices import converted
from cuvision._core.dtypes import INDEX, Array, ranking_dtype
from cuvision._cpu.ir import I32, I64, operation
from cuvision._cpu.jit import DenseOutput, Input, kernel
from cuvision._cpu.memory import peek, store
from cuvision._cpu.sorting import INDEX_BITS, INDEX_MASK, sort_entries

NO_LABELS = np.empty(0, INDEX)


def rank(scores: Array) -> Array:
    """Entries of `sort_entries` whose indices are those of `scores`, best first."""
    scores = converted(scores, ranking_dtype(scores.dtype))
    entries = np.arange(len(scores), dtype=INDEX)
    for shift in (0, 32) if scores.itemsize == 8 else (32,):
        _set_keys(scores, shift, entries)
        entries = sort_entries(entries, 32)
    return entries


def label_keys(labels: Array) -> Array:
    """An int64 for each label, which only equal labels share."""
    if labels.dtype.kind in "iub":
        return labels.astype(INDEX, copy=False)
    keys = np.empty(len(labels), INDEX)
    _write_keys(converted(labels, ranking_dtype(labels.dtype)), keys)
    return keys


def group_by_label(keys: Array, order: Array) -> tuple[Array, Array]:
    """The indices of `order`, class by class, and where each class starts and the last ends."""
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
        index = peek(entries, (position,)) & INDEX_MASK
        key = falling_key(peek(scores, (index,))) >> shift & 0xFFFF_FFFF
        store(entries, (position,), key << INDEX_BITS | index)


@kernel
def _write_keys(labels: Input, keys: DenseOutput) -> None:
    for index in range(len(keys)):
        store(keys, (index,), falling_key(peek(labels, (index,))))


@operation
def falling_key(typing: Any, score: Any) -> Any:
    """64 bits that, read as unsigned, rise as `score` falls. A float32 fills the upper half."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (value,) = arguments
        sign, rest = I64(-(2**63)), I64(2**63 - 1)
        if isinstance(score, types.Integer):
            return builder.xor(value, rest) if score.signed else builder.not_(value)
        if score == types.float32:
            bits = builder.shl(builder.zext(builder.bitcast(value, I32), I64), I64(32))
        else:
            bits = builder.bitcast(value, I64)
        # Counting out from the middle, either way, gives -0 and 0 one key.
        key = builder.select(builder.icmp_signed("<", bits, I64(0)), bits, builder.sub(sign, bits))
        return builder.select(builder.fcmp_unordered("uno", value, value), I64(0), key)

    return types.int64(score), codegen

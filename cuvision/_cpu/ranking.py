"""Scores in the order that suppression visits them: falling, NaN first, ties to the lower index."""

from typing import Any

import numpy as np
from numba import types

from cuvision._core.dtypes import INDEX, Array, ranking_dtype
from cuvision._cpu.arrays import converted
from cuvision._cpu.ir import I64, operation
from cuvision._cpu.jit import DenseOutput, Input, kernel
from cuvision._cpu.memory import peek, store


def rank(scores: Array) -> Array:
    """The indices of `scores`, best first."""
    scores = converted(scores, ranking_dtype(scores.dtype))
    count = len(scores)
    # With the index in a key's low bits, NumPy's vectorised sort does the job of a stable
    # argsort several times faster.
    index_mask = (1 << count.bit_length()) - 1
    order = np.empty(count, INDEX)
    _pack_keys(scores, index_mask, order)
    order.sort()
    order &= index_mask
    if scores.itemsize == 8:
        # The index displaced the low bits of these scores. What they decide is all but sorted,
        # which a stable sort finishes in one pass.
        keys = np.empty(count, INDEX)
        _pack_keys(scores[order], 0, keys)
        order = order[keys.argsort(kind="stable")]
    return order


@kernel
def _pack_keys(scores: Input, index_mask: int, keys: DenseOutput) -> None:
    for index in range(len(scores)):
        key = _falling_key(peek(scores, (index,)))
        store(keys, (index,), (key & ~index_mask) | (index & index_mask))


@operation
def _falling_key(typing: Any, score: Any) -> Any:
    """An int64 that rises as `score` falls. A float32 fills only its upper half."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (value,) = arguments
        if score == types.int64:
            return builder.not_(value)
        if score == types.uint64:
            return builder.xor(value, I64(2**63 - 1))
        bits = builder.bitcast(value, context.get_value_type(types.Integer.from_bitwidth(score.bitwidth)))
        if bits.type != I64:
            bits = builder.shl(builder.zext(bits, I64), I64(32))
        size = builder.and_(bits, I64(2**63 - 1))
        key = builder.select(builder.icmp_signed("<", bits, I64(0)), size, builder.neg(size))
        return builder.select(builder.fcmp_unordered("uno", value, value), I64(-(2**63)), key)

    return types.int64(score), codegen

"""Loads and stores of small records, such as (x, y) or RGB, as one vector for each field."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from cuvision._cpu.simd.llvm_ir import (
    I32,
    I64,
    broadcast,
    constant,
    shaped_like,
    shuffle,
    transposed_fours,
)
from cuvision._cpu.simd.memory import MemoryAccess, loaded_type
from cuvision._cpu.simd.primitives import primitive

GATHERED_FIELDS = 4
PAIR_BYTES = 8


@primitive
def load_interleaved(typing: Any, array: Any, at: Any, count: Any, lanes: Any) -> Any:
    """Load `lanes` adjacent records of `count` fields, as a tuple with a vector for each field."""
    fields, width = count.literal_value, lanes.literal_value
    kind = types.UniTuple(loaded_type(array, width), fields)

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        access = MemoryAccess(context, builder, signature.args, arguments)
        values = access.widen(access.read(fields * width))
        picks = [range(field, fields * width, fields) for field in range(fields)]
        return context.make_tuple(
            builder, kind, [shuffle(builder, values, values, p) for p in picks]
        )

    return kind(array, at, count, lanes), codegen


@primitive
def store_interleaved(typing: Any, array: Any, at: Any, vectors: Any) -> Any:
    """Write a tuple of up to four vectors as adjacent records."""
    fields, width = vectors.count, vectors.dtype.lanes

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        access = MemoryAccess(context, builder, signature.args, arguments)
        # Narrowing first leaves fewer bytes to shuffle.
        stored = [access.narrow(vector) for vector in cgutils.unpack_tuple(builder, arguments[2])]
        stored += stored[:1] * (4 - fields)
        halves = [shuffle(builder, stored[i], stored[i + 1], range(2 * width)) for i in (0, 2)]
        picks = [field * width + lane for lane in range(width) for field in range(fields)]
        records = shuffle(builder, halves[0], halves[1], picks)
        builder.store(records, access.pointer(records.type, I64(len(picks))), align=access.itemsize)

    return (types.void(array, at, vectors), codegen) if array.mutable else None


@primitive
def gather_interleaved(typing: Any, array: Any, at: Any, shifts: Any, count: Any) -> Any:
    """Gather the first `count` fields of the records at byte offsets `shifts` from `at`.

    Each record takes one load, of `GATHERED_FIELDS` elements, which must all be in the array.
    """
    fields = count.literal_value
    kind = types.UniTuple(loaded_type(array, shifts.lanes), fields)

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        access = MemoryAccess(context, builder, signature.args, arguments)
        records = access.gather(arguments[2], shifts, GATHERED_FIELDS)
        if access.stored != types.uint8:
            vectors = _transposed(builder, access.widen(records))[:fields]
            return context.make_tuple(builder, kind, vectors)
        words = builder.bitcast(records, ir.VectorType(I32, shifts.lanes))
        return context.make_tuple(builder, kind, _bytes_as_floats(builder, words, fields))

    return kind(array, at, shifts, count), codegen


@primitive
def gather_byte_pairs(typing: Any, array: Any, at: Any, shifts: Any, step: Any, count: Any) -> Any:
    """`gather_interleaved` of two uint8 records per lane, the second `step` <= 4 bytes further on.

    Each pair takes one load, of `PAIR_BYTES`, which must all be in the array.
    """
    fields = types.UniTuple(loaded_type(array, shifts.lanes), count.literal_value)
    kind = types.UniTuple(fields, 2)

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        access = MemoryAccess(context, builder, signature.args, arguments)
        loaded = access.gather(arguments[2], shifts, PAIR_BYTES)
        pairs = builder.bitcast(loaded, ir.VectorType(I64, shifts.lanes))
        bits = broadcast(builder, builder.mul(arguments[3], I64(8)), shifts.lanes)
        records = []
        for pair in (pairs, builder.lshr(pairs, bits)):
            words = builder.trunc(pair, ir.VectorType(I32, shifts.lanes))
            floats = _bytes_as_floats(builder, words, fields.count)
            records.append(context.make_tuple(builder, fields, floats))
        return context.make_tuple(builder, kind, records)

    return kind(array, at, shifts, types.int64, count), codegen


def _bytes_as_floats(builder: Any, words: Any, count: int) -> list[Any]:
    """Each word's low `count` bytes, as float vectors. Shifts and masks need no cross-lane move."""
    shifted = [builder.lshr(words, constant(words.type, 8 * field)) for field in range(count)]
    masked = [builder.and_(word, constant(words.type, 0xFF)) for word in shifted]
    return [builder.sitofp(byte, shaped_like(words, ir.FloatType())) for byte in masked]


def _transposed(builder: Any, records: Any) -> list[Any]:
    """Split records of four into a vector per field."""
    lanes = records.type.count // 4
    parts = range(0, lanes, 4)
    rows = [
        shuffle(
            builder, records, records, [4 * (part + row) + i for part in parts for i in range(4)]
        )
        for row in range(4)
    ]
    return transposed_fours(builder, rows)

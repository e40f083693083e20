"""Loads and stores for kernels, of scalars and vectors, with halves converted on the way.

A place in an array, `at`, is a tuple of indices or a distance in bytes from its first element.
Neither wraps around. Under ``NUMBA_BOUNDSCHECK=1`` each access must lie within the array's span.
"""

import math
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.np.arrayobj import populate_array

from cuvision._cpu.half import narrow, value_type, widen
from cuvision._cpu.ir import I8, I32, I64, broadcast, call_llvm, constant, operation, shuffle
from cuvision._cpu.simd import VectorType, coerce, element_of

TRANSPOSE_SIDE = 8  # a tile this size fits the registers of AVX2 and NEON as well as AVX-512


class Access:
    """Emits the accesses of one operation to its first arguments: an array and a place in it."""

    def __init__(self, context: Any, builder: Any, kinds: Any, values: Any) -> None:
        self.context, self.builder = context, builder
        self.checks_each = bool(numba.config.BOUNDSCHECK)
        self.stored = kinds[0].dtype
        self.element = context.get_data_type(self.stored)
        self.itemsize = context.get_abi_sizeof(self.element)
        array = context.make_array(kinds[0])(context, builder, values[0])
        self.data = builder.bitcast(array.data, I8.as_pointer())
        self.shape = cgutils.unpack_tuple(builder, array.shape)
        self.strides = cgutils.unpack_tuple(builder, array.strides)
        if kinds[0].layout == "C":
            self.strides[-1] = I64(self.itemsize)
        if isinstance(kinds[1], types.BaseTuple):
            self.offset = I64(0)
            indices = cgutils.unpack_tuple(builder, values[1])
            for index, kind, stride in zip(indices, kinds[1], self.strides, strict=True):
                self.offset = builder.add(self.offset, builder.mul(self.int64(index, kind), stride))
        else:
            self.offset = self.int64(values[1], kinds[1])

    def int64(self, value: Any, kind: Any) -> Any:
        return self.context.cast(self.builder, value, kind, types.int64)

    def pointer(self, kind: Any, items: Any, shift: Any = None) -> Any:
        """A pointer through which `items` elements will be touched, `shift` bytes further on."""
        offset = self.offset if shift is None else self.builder.add(self.offset, shift)
        if self.checks_each:
            self._check(offset, self.builder.mul(items, I64(self.itemsize)))
        # In two steps, so that a gather's loads share one base register.
        address = self.builder.gep(self.data, [self.offset])
        if shift is not None:
            address = self.builder.gep(address, [shift])
        return self.builder.bitcast(address, kind.as_pointer())

    def check_together(self, shifts: Any, items: int) -> None:
        """Check runs of `items` elements at many shifts, in far less code than one by one."""
        if self.checks_each:
            low, high = (
                self.builder.sext(call_llvm(self.builder, name, shifts.type.element, shifts), I64)
                for name in ("vector.reduce.smin.{}", "vector.reduce.smax.{}")
            )
            size = self.builder.add(self.builder.sub(high, low), I64(items * self.itemsize))
            self._check(self.builder.add(self.offset, low), size)
        self.checks_each = False

    def _check(self, offset: Any, size: Any) -> None:
        builder = self.builder
        low, high = I64(0), I64(self.itemsize)
        outside = cgutils.false_bit
        for length, stride in zip(self.shape, self.strides, strict=True):
            reach = builder.mul(builder.sub(length, I64(1)), stride)
            backwards = builder.icmp_signed("<", reach, I64(0))
            low = builder.add(low, builder.select(backwards, reach, I64(0)))
            high = builder.add(high, builder.select(backwards, I64(0), reach))
            outside = builder.or_(outside, builder.icmp_signed("==", length, I64(0)))
        outside = builder.or_(outside, builder.icmp_signed("<", offset, low))
        outside = builder.or_(outside, builder.icmp_signed(">", builder.add(offset, size), high))
        with cgutils.if_unlikely(builder, outside):
            self.context.call_conv.return_user_exc(builder, IndexError, ("access out of bounds",))

    def vector(self, lanes: int | None) -> Any:
        return self.element if lanes is None else ir.VectorType(self.element, lanes)

    def read(self, lanes: int | None, shift: Any = None) -> Any:
        pointer = self.pointer(self.vector(lanes), I64(lanes or 1), shift)
        return self.builder.load(pointer, align=self.itemsize)

    def gather(self, shifts: Any, kind: Any, run: int) -> Any:
        """With plain loads: on Zen 4, gather instructions took 40% longer."""
        self.check_together(shifts, run)
        distances = [self.builder.extract_element(shifts, I32(lane)) for lane in range(kind.lanes)]
        runs = [self.read(run, self.int64(shift, kind.element)) for shift in distances]
        return _join(self.builder, runs, run * self.itemsize)

    def write(self, value: Any, lanes: int | None, shift: Any = None) -> None:
        pointer = self.pointer(self.vector(lanes), I64(lanes or 1), shift)
        self.builder.store(self.narrow(value), pointer, align=self.itemsize)

    def widen(self, value: Any) -> Any:
        return widen(self.context, self.builder, self.stored, value)

    def narrow(self, value: Any) -> Any:
        return narrow(self.context, self.builder, self.stored, value)

    def first_lanes(self, count: Any, lanes: int) -> Any:
        numbers = ir.Constant(ir.VectorType(I32, lanes), list(range(lanes)))
        counts = broadcast(self.builder, self.builder.trunc(count, I32), lanes)
        return self.builder.icmp_signed("<", numbers, counts)


def _vector_of(constants: list[Any]) -> Any:
    return ir.Constant(ir.VectorType(I64, len(constants)), constants)


def loaded_type(array: Any, lanes: int) -> VectorType:
    return VectorType(value_type(array.dtype), lanes)


@operation
def zero_of(typing: Any, array: Any) -> Any:
    """Zero, in the type that loads from `array` give."""
    kind = value_type(array.dtype)
    return kind(array), lambda context, builder, signature, arguments: context.get_constant(kind, 0)


@operation
def local_array(typing: Any, like: Any, shape: Any) -> Any:
    """An uninitialised array on the stack, with the type of `like` and a constant shape."""
    lengths = [length.literal_value for length in shape]
    kind = types.Array(element_of(like), len(lengths), "C")

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        element = context.get_data_type(kind.dtype)
        itemsize = context.get_abi_sizeof(element)
        with builder.goto_entry_block():
            data = builder.alloca(element, math.prod(lengths))
            data.align = 64
        strides = [itemsize * math.prod(lengths[axis + 1 :]) for axis in range(len(lengths))]
        array = context.make_array(kind)(context, builder)
        populate_array(array, data, [*map(I64, lengths)], [*map(I64, strides)], itemsize, None)
        return array._getvalue()

    return kind(like, shape), codegen


@operation
def clear(typing: Any, array: Any) -> Any:
    """Fill a contiguous array with zeros."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        view = context.make_array(array)(context, builder, arguments[0])
        cgutils.memset(builder, view.data, builder.mul(view.nitems, view.itemsize), 0)

    return (types.void(array), codegen) if array.mutable and array.layout == "C" else None


@operation
def peek(typing: Any, array: Any, at: Any) -> Any:
    """One element."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        access = Access(context, builder, signature.args, arguments)
        return access.widen(access.read(None))

    return value_type(array.dtype)(array, at), codegen


@operation
def load(typing: Any, array: Any, at: Any, lanes: Any) -> Any:
    """A vector of adjacent elements."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        access = Access(context, builder, signature.args, arguments)
        return access.widen(access.read(lanes.literal_value))

    return loaded_type(array, lanes.literal_value)(array, at, lanes), codegen


@operation
def load_first(typing: Any, array: Any, at: Any, count: Any, lanes: Any) -> Any:
    """A vector of `count` adjacent elements, filled up with zeros."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        access = Access(context, builder, signature.args, arguments)
        kind, items = access.vector(lanes.literal_value), access.int64(arguments[2], count)
        pointer, mask = access.pointer(kind, items), access.first_lanes(items, kind.count)
        operands = (pointer, I32(access.itemsize), mask, constant(kind, 0))
        return access.widen(call_llvm(builder, "masked.load.{}.p0", kind, *operands))

    return loaded_type(array, lanes.literal_value)(array, at, count, lanes), codegen


@operation
def store(typing: Any, array: Any, at: Any, value: Any) -> Any:
    """Write a scalar, or a vector to adjacent elements."""
    lanes = getattr(value, "lanes", None)
    kind = loaded_type(array, lanes) if lanes else value_type(array.dtype)

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        converted = coerce(context, builder, arguments[2], value, kind)
        Access(context, builder, signature.args, arguments).write(converted, lanes)

    return (types.void(array, at, value), codegen) if array.mutable else None


@operation
def store_first(typing: Any, array: Any, at: Any, count: Any, vector: Any) -> Any:
    """Write a vector's first `count` lanes to adjacent elements."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        access = Access(context, builder, signature.args, arguments)
        items, value = access.int64(arguments[2], count), access.narrow(arguments[3])
        pointer, mask = access.pointer(value.type, items), access.first_lanes(items, vector.lanes)
        operands = (value, pointer, I32(access.itemsize), mask)
        call_llvm(builder, "masked.store.{}.p0", ir.VoidType(), *operands)

    return (types.void(array, at, count, vector), codegen) if array.mutable else None


@operation
def gather(typing: Any, array: Any, at: Any, shifts: Any, run: Any) -> Any:
    """`run` adjacent elements from each of a vector of distances in bytes from `at`, end to end."""
    lanes, length = shifts.lanes, run.literal_value

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        access = Access(context, builder, signature.args, arguments)
        return access.widen(access.gather(arguments[2], shifts, length))

    return loaded_type(array, lanes * length)(array, at, shifts, run), codegen


def _join(builder: Any, runs: list[Any], run_bytes: int) -> Any:
    if run_bytes <= 8:  # as single words, short runs are inserted straight from memory
        word = ir.IntType(8 * run_bytes)
        words = ir.VectorType(word, len(runs))(ir.Undefined)
        for lane, run in enumerate(runs):
            words = builder.insert_element(words, builder.bitcast(run, word), I32(lane))
        kind = runs[0].type
        return builder.bitcast(words, ir.VectorType(kind.element, kind.count * len(runs)))
    while len(runs) > 1:
        both = range(2 * runs[0].type.count)
        runs = [shuffle(builder, runs[i], runs[i + 1], both) for i in range(0, len(runs), 2)]
    return runs[0]


@operation
def scatter(typing: Any, array: Any, at: Any, shifts: Any, vector: Any) -> Any:
    """Write each lane at its own distance in bytes from `at`."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        access = Access(context, builder, signature.args, arguments)
        access.check_together(arguments[2], 1)
        for lane in map(I32, range(vector.lanes)):
            shift = access.int64(builder.extract_element(arguments[2], lane), shifts.element)
            access.write(builder.extract_element(arguments[3], lane), None, shift)

    return (types.void(array, at, shifts, vector), codegen) if array.mutable else None


def _read_fields(array: Any, at: Any, count: Any, lanes: Any, is_spread: bool) -> Any:
    width = lanes.literal_value
    kind = types.UniTuple(loaded_type(array, width), count.literal_value)

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        access = Access(context, builder, signature.args, arguments)
        shifts = [I64(field * width * access.itemsize) for field in range(kind.count)]
        access.check_together(_vector_of(shifts), 1 if is_spread else width)
        fields = [
            broadcast(builder, access.read(None, at), width)
            if is_spread
            else access.read(width, at)
            for at in shifts
        ]
        return context.make_tuple(builder, kind, fields)

    return kind(array, at, count, lanes), codegen


@operation
def load_fields(typing: Any, array: Any, at: Any, count: Any, lanes: Any) -> Any:
    """A tuple of `count` vectors that lie end to end."""
    return _read_fields(array, at, count, lanes, is_spread=False)


@operation
def splat_fields(typing: Any, array: Any, at: Any, count: Any, lanes: Any) -> Any:
    """One lane of what `load_fields` gives, in every lane. `at` is that lane of the first."""
    return _read_fields(array, at, count, lanes, is_spread=True)


@operation
def splat_each(typing: Any, array: Any, at: Any, step: Any, count: Any, lanes: Any) -> Any:
    """A tuple of `count` elements that lie `step` bytes apart, each in every lane of a vector."""
    kind = types.UniTuple(loaded_type(array, lanes.literal_value), count.literal_value)

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        access = Access(context, builder, signature.args, arguments)
        shifts = [builder.mul(arguments[2], I64(number)) for number in range(kind.count)]
        elements = [access.widen(access.read(None, shift)) for shift in shifts]
        vectors = [broadcast(builder, element, kind.dtype.lanes) for element in elements]
        return context.make_tuple(builder, kind, vectors)

    return kind(array, at, types.int64, count, lanes), codegen


@operation
def store_fields(typing: Any, array: Any, at: Any, vectors: Any) -> Any:
    """Write a tuple of vectors end to end."""
    lanes = vectors.dtype.lanes

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        access = Access(context, builder, signature.args, arguments)
        shifts = [I64(field * lanes * access.itemsize) for field in range(vectors.count)]
        access.check_together(_vector_of(shifts), lanes)
        for shift, vector in zip(shifts, cgutils.unpack_tuple(builder, arguments[2]), strict=True):
            access.write(vector, lanes, shift)

    return (types.void(array, at, vectors), codegen) if array.mutable else None


@operation
def prefetch(typing: Any, array: Any, at: Any) -> Any:
    """Start bringing a cache line in. This never faults, so `at` may be out of bounds."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        access = Access(context, builder, signature.args, arguments)
        address = builder.gep(access.data, [access.offset])
        for_reading, keep_close, as_data = I32(0), I32(3), I32(1)
        call_llvm(builder, "prefetch.p0", ir.VoidType(), address, for_reading, keep_close, as_data)

    return types.void(array, at), codegen


@operation
def transpose_tile(
    typing: Any, source: Any, start: Any, source_step: Any, target: Any, at: Any, target_step: Any
) -> Any:
    """Copy a square tile, rows to columns. The steps are the bytes between its rows."""
    side = TRANSPOSE_SIDE
    zips = [
        [lane // 2 + half + side * (lane % 2) for lane in range(side)] for half in (0, side // 2)
    ]

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        reader = Access(context, builder, signature.args, arguments)
        writer = Access(context, builder, signature.args[3:], arguments[3:])
        rows = [
            reader.widen(reader.read(side, builder.mul(arguments[2], I64(row))))
            for row in range(side)
        ]
        # Each round interleaves row i with row i + side / 2; log2(side) rounds transpose.
        for _ in range(side.bit_length() - 1):
            rows = [
                shuffle(builder, rows[row], rows[row + side // 2], lanes)
                for row in range(side // 2)
                for lanes in zips
            ]
        for row, vector in enumerate(rows):
            writer.write(vector, side, builder.mul(arguments[5], I64(row)))

    return types.void(source, start, types.int64, target, at, types.int64), codegen

"""Loads and stores for kernels, of scalars and vectors, with halves converted on the way.

A position in an array, `at`, is a tuple of indices or a byte offset from its first element.
Negative values do not wrap around. Under ``NUMBA_BOUNDSCHECK=1`` each access must lie within the
array's span.
"""

import functools
import math
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.np.arrayobj import populate_array

from cuvision._cpu.simd.half import narrow, value_type, widen
from cuvision._cpu.simd.llvm_ir import (
    I8,
    I32,
    I64,
    broadcast,
    call_llvm,
    constant,
    shuffle,
    transposed_fours,
)
from cuvision._cpu.simd.primitives import primitive
from cuvision._cpu.simd.vectors import VectorType, coerce, element_of

TRANSPOSE_SIDE = 8  # a tile this size fits the registers of AVX2 and NEON as well as AVX-512


class MemoryAccess:
    """Emits a primitive's loads and stores. Its first two arguments are an array and an `at`."""

    def __init__(self, context: Any, builder: Any, kinds: Any, values: Any) -> None:
        self.context, self.builder = context, builder
        self.checks_each = bool(numba.config.BOUNDSCHECK)
        self.stored = kinds[0].dtype
        self.element = context.get_data_type(self.stored)
        self.itemsize = context.get_abi_sizeof(self.element)
        read_field = functools.partial(context.data_model_manager[kinds[0]].get, builder, values[0])
        self.data = builder.bitcast(read_field("data"), I8.as_pointer())
        is_indexed = isinstance(kinds[1], types.BaseTuple)
        if self.checks_each:
            self.shape = cgutils.unpack_tuple(builder, read_field("shape"))
        if self.checks_each or is_indexed:
            self.strides = cgutils.unpack_tuple(builder, read_field("strides"))
            if kinds[0].layout == "C":
                self.strides[-1] = I64(self.itemsize)
        if is_indexed:
            self.offset = I64(0)
            indices = cgutils.unpack_tuple(builder, values[1])
            for index, kind, stride in zip(indices, kinds[1], self.strides, strict=True):
                self.offset = builder.add(self.offset, builder.mul(self.int64(index, kind), stride))
        else:
            self.offset = self.int64(values[1], kinds[1])

    def int64(self, value: Any, kind: Any) -> Any:
        return self.context.cast(self.builder, value, kind, types.int64)

    def pointer(self, kind: Any, items: Any, shift: Any = None) -> Any:
        """A pointer to `shift` bytes past `at`, through which `items` elements will be accessed."""
        offset = self.offset if shift is None else self.builder.add(self.offset, shift)
        if self.checks_each:
            self._check(offset, self.builder.mul(items, I64(self.itemsize)))
        # Add the two offsets separately, so that a gather's loads share one base register.
        address = self.builder.gep(self.data, [self.offset])
        if shift is not None:
            address = self.builder.gep(address, [shift])
        return self.builder.bitcast(address, kind.as_pointer())

    def check_together(self, shifts: Any, items: int) -> None:
        """Bounds-check `items` elements at every shift with one test, which emits far less code."""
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
            extent = builder.mul(builder.sub(length, I64(1)), stride)
            backwards = builder.icmp_signed("<", extent, I64(0))
            low = builder.add(low, builder.select(backwards, extent, I64(0)))
            high = builder.add(high, builder.select(backwards, I64(0), extent))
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
        """Load `run` elements at each shift, with plain loads: Zen 4's gathers took 40% longer."""
        self.check_together(shifts, run)
        offsets = [self.builder.extract_element(shifts, I32(lane)) for lane in range(kind.lanes)]
        runs = [self.read(run, self.int64(shift, kind.element)) for shift in offsets]
        return _concatenate(self.builder, runs, run * self.itemsize)

    def write(self, value: Any, lanes: int | None, shift: Any = None) -> None:
        pointer = self.pointer(self.vector(lanes), I64(lanes or 1), shift)
        self.builder.store(self.narrow(value), pointer, align=self.itemsize)

    def widen(self, value: Any) -> Any:
        return widen(self.builder, self.stored, value)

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


@primitive
def zero_of(typing: Any, array: Any) -> Any:
    """Zero, in the type that loads from `array` give."""
    kind = value_type(array.dtype)
    return kind(array), lambda context, builder, signature, arguments: context.get_constant(kind, 0)


@primitive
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


@primitive
def clear(typing: Any, array: Any) -> Any:
    """Fill a contiguous array with zeros."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        view = context.make_array(array)(context, builder, arguments[0])
        cgutils.memset(builder, view.data, builder.mul(view.nitems, view.itemsize), 0)

    return (types.void(array), codegen) if array.mutable and array.layout == "C" else None


@primitive
def load_scalar(typing: Any, array: Any, at: Any) -> Any:
    """One element."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        access = MemoryAccess(context, builder, signature.args, arguments)
        return access.widen(access.read(None))

    return value_type(array.dtype)(array, at), codegen


@primitive
def load(typing: Any, array: Any, at: Any, lanes: Any) -> Any:
    """A vector of adjacent elements."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        access = MemoryAccess(context, builder, signature.args, arguments)
        return access.widen(access.read(lanes.literal_value))

    return loaded_type(array, lanes.literal_value)(array, at, lanes), codegen


@primitive
def load_first(typing: Any, array: Any, at: Any, count: Any, lanes: Any) -> Any:
    """A vector of `count` adjacent elements, padded with zeros: a masked load."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        access = MemoryAccess(context, builder, signature.args, arguments)
        kind, items = access.vector(lanes.literal_value), access.int64(arguments[2], count)
        pointer, mask = access.pointer(kind, items), access.first_lanes(items, kind.count)
        operands = (pointer, I32(access.itemsize), mask, constant(kind, 0))
        return access.widen(call_llvm(builder, "masked.load.{}.p0", kind, *operands))

    return loaded_type(array, lanes.literal_value)(array, at, count, lanes), codegen


@primitive
def store(typing: Any, array: Any, at: Any, value: Any) -> Any:
    """Write a scalar, or a vector to adjacent elements."""
    lanes = getattr(value, "lanes", None)
    kind = loaded_type(array, lanes) if lanes else value_type(array.dtype)

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        converted = coerce(context, builder, arguments[2], value, kind)
        MemoryAccess(context, builder, signature.args, arguments).write(converted, lanes)

    return (types.void(array, at, value), codegen) if array.mutable else None


@primitive
def store_first(typing: Any, array: Any, at: Any, count: Any, vector: Any) -> Any:
    """Write a vector's first `count` lanes to adjacent elements."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        access = MemoryAccess(context, builder, signature.args, arguments)
        items, value = access.int64(arguments[2], count), access.narrow(arguments[3])
        pointer, mask = access.pointer(value.type, items), access.first_lanes(items, vector.lanes)
        operands = (value, pointer, I32(access.itemsize), mask)
        call_llvm(builder, "masked.store.{}.p0", ir.VoidType(), *operands)

    return (types.void(array, at, count, vector), codegen) if array.mutable else None


@primitive
def gather(typing: Any, array: Any, at: Any, shifts: Any, run: Any) -> Any:
    """Load `run` adjacent elements at each byte offset in `shifts` from `at`, into one vector."""
    lanes, length = shifts.lanes, run.literal_value

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        access = MemoryAccess(context, builder, signature.args, arguments)
        return access.widen(access.gather(arguments[2], shifts, length))

    return loaded_type(array, lanes * length)(array, at, shifts, run), codegen


def _concatenate(builder: Any, runs: list[Any], run_bytes: int) -> Any:
    if run_bytes <= 8:  # as integer words, short runs are inserted straight from memory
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


@primitive
def scatter(typing: Any, array: Any, at: Any, shifts: Any, vector: Any) -> Any:
    """Write each lane of `vector` at its byte offset in `shifts` from `at`."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        access = MemoryAccess(context, builder, signature.args, arguments)
        access.check_together(arguments[2], 1)
        for lane in map(I32, range(vector.lanes)):
            shift = access.int64(builder.extract_element(arguments[2], lane), shifts.element)
            access.write(builder.extract_element(arguments[3], lane), None, shift)

    return (types.void(array, at, shifts, vector), codegen) if array.mutable else None


def _read_vectors(access: MemoryAccess, shifts: Any, kind: Any, is_splat: bool) -> Any:
    """A tuple of the type `kind`, with a vector from each byte offset in the vector `shifts`."""
    builder, width = access.builder, kind.dtype.lanes
    access.check_together(shifts, 1 if is_splat else width)
    offsets = [builder.extract_element(shifts, I32(lane)) for lane in range(kind.count)]
    values = [access.widen(access.read(None if is_splat else width, at)) for at in offsets]
    vectors = [broadcast(builder, value, width) for value in values] if is_splat else values
    return access.context.make_tuple(builder, kind, vectors)


def _read_fields(array: Any, at: Any, count: Any, lanes: Any, is_splat: bool) -> Any:
    width = lanes.literal_value
    kind = types.UniTuple(loaded_type(array, width), count.literal_value)

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        access = MemoryAccess(context, builder, signature.args, arguments)
        shifts = [I64(field * width * access.itemsize) for field in range(kind.count)]
        return _read_vectors(access, _vector_of(shifts), kind, is_splat)

    return kind(array, at, count, lanes), codegen


@primitive
def load_fields(typing: Any, array: Any, at: Any, count: Any, lanes: Any) -> Any:
    """Load a tuple of `count` vectors that are consecutive in memory."""
    return _read_fields(array, at, count, lanes, is_splat=False)


@primitive
def splat_fields(typing: Any, array: Any, at: Any, count: Any, lanes: Any) -> Any:
    """Like `load_fields`, but broadcast one lane of each vector.

    `at` is the position of that lane in the first vector.
    """
    return _read_fields(array, at, count, lanes, is_splat=True)


def _read_each(array: Any, at: Any, shifts: Any, lanes: Any, is_splat: bool) -> Any:
    kind = types.UniTuple(loaded_type(array, lanes.literal_value), shifts.lanes)

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        access = MemoryAccess(context, builder, signature.args, arguments)
        return _read_vectors(access, arguments[2], kind, is_splat)

    return kind(array, at, shifts, lanes), codegen


@primitive
def load_each(typing: Any, array: Any, at: Any, shifts: Any, lanes: Any) -> Any:
    """Load a vector at each byte offset in `shifts` from `at`, as a tuple."""
    return _read_each(array, at, shifts, lanes, is_splat=False)


@primitive
def splat_each(typing: Any, array: Any, at: Any, shifts: Any, lanes: Any) -> Any:
    """Like `load_each`, but load one element at each offset, and broadcast it to a vector."""
    return _read_each(array, at, shifts, lanes, is_splat=True)


@primitive
def correlate(typing: Any, array: Any, at: Any, step: Any, weights: Any, totals: Any) -> Any:
    """Add ``weights[k]`` times the vector that is i + k steps from `at` to ``totals[i]``.

    Each vector is loaded once, however many sums it joins.
    """

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        access = MemoryAccess(context, builder, signature.args, arguments)
        factors, sums = (cgutils.unpack_tuple(builder, vectors) for vectors in arguments[3:])
        for number in range(len(sums) + len(factors) - 1):
            shift = builder.mul(arguments[2], I64(number))
            value = access.widen(access.read(totals.dtype.lanes, shift))
            for tap, factor in enumerate(factors):
                if 0 <= (i := number - tap) < len(sums):
                    sums[i] = call_llvm(builder, "fmuladd.{}", value.type, value, factor, sums[i])
        return context.make_tuple(builder, totals, sums)

    return totals(array, at, types.int64, weights, totals), codegen


@primitive
def store_fields(typing: Any, array: Any, at: Any, vectors: Any) -> Any:
    """Write a tuple of vectors consecutively in memory."""
    lanes = vectors.dtype.lanes

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        access = MemoryAccess(context, builder, signature.args, arguments)
        shifts = [I64(field * lanes * access.itemsize) for field in range(vectors.count)]
        access.check_together(_vector_of(shifts), lanes)
        for shift, vector in zip(shifts, cgutils.unpack_tuple(builder, arguments[2]), strict=True):
            access.write(vector, lanes, shift)

    return (types.void(array, at, vectors), codegen) if array.mutable else None


@primitive
def prefetch(typing: Any, array: Any, at: Any) -> Any:
    """Start bringing a cache line in. This never faults, so `at` may be out of bounds."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        access = MemoryAccess(context, builder, signature.args, arguments)
        address = builder.gep(access.data, [access.offset])
        for_reading, keep_close, as_data = I32(0), I32(3), I32(1)
        call_llvm(builder, "prefetch.p0", ir.VoidType(), address, for_reading, keep_close, as_data)

    return types.void(array, at), codegen


@primitive
def transpose_tile(
    typing: Any, source: Any, start: Any, source_step: Any, target: Any, at: Any, target_step: Any
) -> Any:
    """Copy a square tile of `TRANSPOSE_SIDE`, transposed. The steps are row steps, in bytes."""
    side, half = TRANSPOSE_SIDE, TRANSPOSE_SIDE // 2

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        reader = MemoryAccess(context, builder, signature.args, arguments)
        writer = MemoryAccess(context, builder, signature.args[3:], arguments[3:])
        rows = [
            reader.widen(reader.read(side, builder.mul(arguments[2], I64(row))))
            for row in range(side)
        ]
        for left in (0, half):
            # Pair each row with the one four below, so that only this step crosses 128-bit lanes.
            lanes = [*range(left, left + half), *range(side + left, side + left + half)]
            paired = [shuffle(builder, rows[row], rows[row + half], lanes) for row in range(half)]
            for column, vector in enumerate(transposed_fours(builder, paired), left):
                writer.write(vector, side, builder.mul(arguments[5], I64(column)))

    return types.void(source, start, types.int64, target, at, types.int64), codegen

"""Stores into an array whose dtype is known only at run time, so one variant serves them all."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types

from cuvision._core.dtypes import STORAGE_NAMES, UINT8, Array, storage_of
from cuvision._cpu.jit import Output
from cuvision._cpu.simd.half import BFLOAT16_BITS, narrow, stored_type
from cuvision._cpu.simd.llvm_ir import I64
from cuvision._cpu.simd.memory import MemoryAccess
from cuvision._cpu.simd.primitives import primitive

_STORED_TYPES = [
    BFLOAT16_BITS if name == "bfloat16" else stored_type(np.dtype(name)) for name in STORAGE_NAMES
]


class AnyOutput(NamedTuple):
    bytes: Output  # the array, with a last axis for the bytes of an element
    storage: int


def any_output(array: Array) -> AnyOutput:
    return AnyOutput(array[..., None].view(UINT8), storage_of(array))


@primitive
def store_as(typing: Any, array: Any, at: Any, storage: Any, value: Any) -> Any:
    """Write a scalar, or a vector to adjacent elements, into the bytes of an `AnyOutput`."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        access = MemoryAccess(context, builder, signature.args, arguments)
        done = builder.append_basic_block()
        switch = builder.switch(arguments[2], done)
        for code, stored in enumerate(_STORED_TYPES):
            block = builder.append_basic_block()
            switch.add_case(I64(code), block)
            builder.position_at_end(block)
            narrowed, size = narrow(context, builder, stored, arguments[3]), stored.bitwidth // 8
            lanes = narrowed.type.count if isinstance(narrowed.type, ir.VectorType) else 1
            builder.store(narrowed, access.pointer(narrowed.type, I64(lanes * size)), align=size)
            builder.branch(done)
        builder.position_at_end(done)

    return (types.void(array, at, types.int64, value), codegen) if array.mutable else None

"""Turning numba's typed IR into LLVM IR, in fewer instructions than numba takes.

Compile time follows the number of instructions, since each is built and printed in Python. Most of
numba's only move values in and out of stack slots and argument lists, and LLVM deletes them.
"""

import functools
import operator
from collections import defaultdict
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import callconv, cgutils, lowering
from numba.core.analysis import compute_cfg_from_blocks
from numba.core.ir import Assign
from numba.core.types import RangeIteratorType

from cuvision._cpu.simd.primitives import Primitive


class KernelLower(lowering.Lower):  # type: ignore[misc]
    def incref(self, kind: Any, value: Any) -> None:
        """Kernels have no reference counts."""

    decref = incref

    def _find_singly_assigned_variable(self) -> None:
        """Give no stack slot to a variable whose one assignment precedes all its uses."""
        assigned, mentioned = defaultdict(list), defaultdict(set)
        for label, block in self.blocks.items():
            for statement in block.body:
                if isinstance(statement, Assign):
                    assigned[statement.target.name].append(label)
                for variable in statement.list_vars():
                    mentioned[variable.name].add(label)
        dominators = compute_cfg_from_blocks(self.func_ir.blocks).dominators()
        self._singly_assigned_vars = {
            name
            for name, (first, *others) in assigned.items()
            if not others and all(first <= at and first in dominators[at] for at in mentioned[name])
        }
        self._blk_local_varmap: dict[str, Any] = {}

    def storevar(self, value: Any, name: str, argidx: int | None = None) -> None:
        if name in self._singly_assigned_vars:
            self._blk_local_varmap[name] = value
        else:
            self.builder.store(value, self.getvar(name))

    def lower_expr(self, result_type: Any, expr: Any) -> Any:
        if expr.op == "getattr" and isinstance(kind := self.typeof(expr.value.name), types.Array):
            if expr.attr in ("shape", "strides"):
                model = self.context.data_model_manager[kind]
                return model.get(self.builder, self.loadvar(expr.value.name), expr.attr)
            if expr.attr == "itemsize":
                return self.context.get_constant(result_type, kind.dtype.bitwidth // 8)
        if expr.op == "iternext" and isinstance(self.typeof(expr.value.name), RangeIteratorType):
            return self._next_in_range(expr.value.name)
        return super().lower_expr(result_type, expr)

    def _next_in_range(self, iterator: str) -> Any:
        """Step a range with no branch. numba's branch hides the induction variable from LLVM."""
        builder, models = self.builder, self.context.data_model_manager
        read = functools.partial(models[self.typeof(iterator)].get, builder, self.loadvar(iterator))
        index_slot, count_slot = read("iter"), read("count")
        index, count = builder.load(index_slot), builder.load(count_slot)
        builder.store(builder.add(index, read("step"), flags=["nsw"]), index_slot)
        builder.store(builder.sub(count, count.type(1), flags=["nsw"]), count_slot)
        is_valid = builder.icmp_signed(">", count, count.type(0))
        return cgutils.make_anonymous_struct(builder, [index, is_valid])

    def lower_binop(self, result_type: Any, expr: Any, op: Any) -> Any:
        """As numba's, but it trusts type inference, and does not resolve the operator again."""
        if op is operator.pow:  # numba specialises on a constant exponent
            return super().lower_binop(result_type, expr, op)
        signature = self.fndesc.calltypes[expr]
        function = self.context.typing_context.resolve_value_type(expr.fn)
        operands = self._cast_to(signature, (expr.lhs, expr.rhs))
        result = self.context.get_function(function, signature)(self.builder, operands)
        return self.context.cast(self.builder, result, signature.return_type, result_type)

    def _lower_call_normal(self, function: Any, expr: Any, signature: Any) -> Any:
        if not isinstance(function, Primitive):
            return super()._lower_call_normal(function, expr, signature)
        emit = function.get_impl_key(signature)
        return emit(self.context, self.builder, signature, self._cast_to(signature, expr.args))

    def _cast_to(self, signature: Any, variables: Any) -> list[Any]:
        return [self._cast_var(*pair) for pair in zip(variables, signature.args, strict=True)]


class _WholeArguments:
    """Passes each argument as one LLVM value, where numba's `ArgPacker` passes every field."""

    def __init__(self, context: Any, kinds: Any) -> None:
        self.argument_types = [context.get_value_type(kind) for kind in kinds]

    def as_arguments(self, builder: Any, values: Any) -> Any:
        return values

    from_arguments = as_arguments


class _HelperConvention(callconv.CPUCallConv):  # type: ignore[misc]
    def _get_arg_packer(self, kinds: Any) -> _WholeArguments:
        return _WholeArguments(self.context, kinds)

    def declare(self, module: Any, descriptor: Any) -> Any:
        kind = self.get_function_type(descriptor.restype, descriptor.argtypes)
        function = cgutils.get_or_insert_function(module, kind, descriptor.mangled_name)
        function.attributes.add("alwaysinline")
        return function


class HelperLower(KernelLower):
    @property
    def call_conv(self) -> _HelperConvention:
        return _HelperConvention(self.context)

    def setup_function(self, descriptor: Any) -> None:
        self.function = self.call_conv.declare(self.module, descriptor)
        self.entry_block = self.function.append_basic_block("entry")
        self.builder = ir.IRBuilder(self.entry_block)
        self.call_helper = self.call_conv.init_call_helper(self.builder)


def call_helper(context: Any, builder: Any, descriptor: Any, arguments: Any) -> Any:
    """Call a function that `HelperLower` made, and pass on any exception that it raises."""
    convention = _HelperConvention(context)
    function = convention.declare(builder.module, descriptor)
    status, result = convention.call_function(
        builder, function, descriptor.restype, descriptor.argtypes, arguments
    )
    with cgutils.if_unlikely(builder, status.is_error):
        convention.return_status_propagate(builder, status)
    return result

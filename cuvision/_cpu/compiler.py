"""A shorter path through numba's compiler, for kernels and their helpers.

numba builds machine code for every function, and optimises a helper again at each level of calls.
Here a helper becomes only LLVM IR, and LLVM optimises once, when the kernel is whole. The passes
that serve closures, generators, array expressions and reference counts are left out.
"""

import copy
import functools
import gc
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import codegen, compiler, typed_passes, untyped_passes
from numba.core.compiler_machinery import register_pass
from numba.core.registry import cpu_target
from numba.core.targetconfig import ConfigStack

from cuvision._core.compile_notice import announce_compiling
from cuvision._cpu.lowering import HelperLower, KernelLower, call_helper
from cuvision._cpu.simd.primitives import primitive

# Kernels allocate nothing, so numba's runtime is off, which also removes reference counting.
OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
OPTIONS["debug"] = False  # whatever NUMBA_DEBUGINFO says: it needs a stack slot for each variable
_HELPER_OPTIONS = {**OPTIONS, "nopython": True, "forceinline": True, "no_cpython_wrapper": True}

_TYPING_PASSES = (
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    untyped_passes.IRProcessing,
    untyped_passes.RewriteSemanticConstants,
    untyped_passes.DeadBranchPrune,
    untyped_passes.GenericRewrites,
    untyped_passes.ReconstructSSA,
    typed_passes.NopythonTypeInference,
    typed_passes.PreLowerStripPhis,
)


class _HelperLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    """IR that is only ever linked into other libraries."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


@register_pass(mutates_CFG=True, analysis_only=False)
class _KernelLowering(typed_passes.BaseNativeLowering):  # type: ignore[misc]
    _name = "cuvision_kernel_lowering"
    lowering_class = KernelLower


@register_pass(mutates_CFG=True, analysis_only=False)
class _HelperLowering(typed_passes.BaseNativeLowering):  # type: ignore[misc]
    _name = "cuvision_helper_lowering"
    lowering_class = HelperLower


@primitive
def _to_int(typing: Any, value: Any) -> Any:
    """`int` in a kernel. numba's own is an overload, which takes a whole compilation."""
    kind = types.unliteral(value) if isinstance(value, types.Integer) else types.int64
    return kind(kind), lambda context, builder, signature, arguments: arguments[0]


@functools.cache
def _typing_context() -> Any:
    """numba's typing context, but it remembers calls, where numba tries every overload anew."""
    context = copy.copy(cpu_target.typing_context)
    type_of_value, type_of_call = context.resolve_value_type, context.resolve_function_type
    signatures = {}

    def remembered(function: Any, args: Any, kws: Any) -> Any:
        if isinstance(function, str):  # indexing by a constant, which may be an unhashable slice
            return type_of_call(function, args, kws)
        key = function, tuple(args), tuple(dict(kws).items())
        if key not in signatures:
            signatures[key] = type_of_call(function, args, kws)
        return signatures[key]

    context.resolve_function_type = remembered
    context.resolve_value_type = lambda value: type_of_value(_to_int if value is int else value)
    return context


class Compiler(compiler.CompilerBase):  # type: ignore[misc]
    """The pipeline of a kernel."""

    def _compile_core(self) -> Any:
        announce_compiling()
        # Compiling makes millions of objects, which the garbage collector would keep searching.
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            self._infer_types()
            self._lower(codegen.JITCodeLibrary, _KernelLowering)
            self._run(typed_passes.NoPythonBackend)
        finally:
            if was_collecting:
                gc.enable()
        return self.state.cr

    def _infer_types(self) -> None:
        self.state.typingctx = _typing_context()
        self._run(*_TYPING_PASSES)

    def _lower(self, library_class: type, lowering: type) -> None:
        state = self.state
        state.library = library_class(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        self._run(lowering)

    def _run(self, *passes: Any) -> None:
        with ConfigStack().enter(self.state.flags.copy()):
            # numba's PassManager would analyse the whole function again after each pass.
            for pass_class in passes:
                step = pass_class()
                step.analysis = defaultdict(dict)
                step.run_pass(self.state)


class _HelperCompiler(Compiler):
    """Lowers a helper only when it is called: type inference also tries types that it discards."""

    def _compile_core(self) -> None:
        self._infer_types()

    def emit_call(self, context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if "cr" not in self.state:
            self._lower(_HelperLibrary, _HelperLowering)
        context.add_linking_libs([self.state.library])
        return call_helper(context, builder, self.state.cr.fndesc, arguments)


def helper(function: Callable[..., Any]) -> Any:
    """Make a primitive that calls `function`, compiled for the types of each call."""

    @functools.wraps(function)
    def define(typing: Any, *kinds: Any) -> Any:
        flags = cpu_target.options.parse_as_flags(compiler.Flags(), _HELPER_OPTIONS)
        flags.no_compile = True
        contexts = cpu_target.typing_context, cpu_target.target_context
        pipeline = _HelperCompiler(*contexts, None, kinds, None, flags, {})
        pipeline.compile_extra(function)
        return pipeline.state.return_type(*kinds), pipeline.emit_call

    return primitive(define)

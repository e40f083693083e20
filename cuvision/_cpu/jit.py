"""Lazy compilation of kernels, each in one form per dtype.

Left to itself, numba compiles anew for a read-only or a strided argument. A `kernel` takes its
arguments' forms from their annotations instead, so only dtypes and `Static` values make variants.
"""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Annotated, Any, NamedTuple, TypeAlias, TypeVar, cast, get_type_hints

import numba
import numpy as np
from numba import types
from numba.core.compiler_lock import global_compiler_lock

from cuvision._core.dtypes import Array, DType, is_bfloat16
from cuvision._core.forks import hold_during_forks
from cuvision._core.loading import run_uninterrupted
from cuvision._cpu.cache import KernelCache
from cuvision._cpu.half import BFLOAT16_BITS, FLOAT16_BITS
from cuvision._cpu.ir import operation

Function = TypeVar("Function", bound=Callable[..., Any])


class _Form(NamedTuple):
    layout: str
    readonly: bool


Input: TypeAlias = Annotated[Array, _Form("A", readonly=True)]
Output: TypeAlias = Annotated[Array, _Form("A", readonly=False)]
DenseInput: TypeAlias = Annotated[Array, _Form("C", readonly=True)]
DenseOutput: TypeAlias = Annotated[Array, _Form("C", readonly=False)]
# An integer that is compiled in, and can set the width of a vector.
Static: TypeAlias = Annotated[int, "static"]
# A number whose NumPy type is the point, such as the compute type.
Scalar: TypeAlias = Annotated[Any, "scalar"]

_CHECKS_ALWAYS = bool(numba.config.BOUNDSCHECK)
_SCALAR_TYPES = {int: types.int64, float: types.float64, bool: types.boolean}
# Kernels allocate nothing, and without numba's runtime they count no references either.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}

if numba.config.DISABLE_JIT:
    raise RuntimeError("cuvision's CPU kernels cannot run uncompiled; unset NUMBA_DISABLE_JIT")

hold_during_forks(global_compiler_lock._lock)  # the program may be compiling functions of its own


def inline(function: Function) -> Function:
    """Compile a helper into the kernels that call it."""
    compiled = numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)
    return cast(Function, compiled)


def chooser(helpers: Mapping[int, Any]) -> Callable[[int], Any]:
    """For kernels, a function from a `Static` to one of `helpers`. The others are not compiled."""

    @operation
    def choose(typing: Any, key: Any) -> Any:
        helper = types.Dispatcher(helpers[key.literal_value])
        return helper(key), lambda context, *_: context.get_dummy_value()

    return choose


def kernel(function: Function) -> Function:
    """Compile a serial function on first use, and keep the result on disk."""
    dispatcher = numba.njit(**_OPTIONS)(function)
    dispatcher._cache = KernelCache(function)
    annotations = inspect.get_annotations(function)
    hints = [annotations[name] for name in inspect.signature(function).parameters]

    def positions(*wanted: Any) -> list[int]:
        return [position for position, hint in enumerate(hints) if hint in wanted]

    typed = positions(Input, Output, DenseInput, DenseOutput, Scalar)
    dense = positions(DenseInput, DenseOutput)
    static = positions(Static)
    variants: dict[tuple[Any, ...], Callable[..., Any]] = {}

    def call(*arguments: Any) -> Any:
        facts = []
        for position in typed:
            facts.append(arguments[position].dtype)
        for position in static:
            facts.append(arguments[position])
        key = tuple(facts)
        entry = variants.get(key)
        # The compiled entry point takes its arguments' forms on trust, so they are checked when a
        # variant is first used, and under NUMBA_BOUNDSCHECK on every call.
        if entry is None or _CHECKS_ALWAYS:
            assert all(arguments[position].flags.c_contiguous for position in dense)
        if entry is None:
            signature = tuple(map(_numba_type, hints, arguments))
            entry = variants[key] = run_uninterrupted(partial(dispatcher.compile, signature))
        return entry(*arguments)

    call.dispatcher = dispatcher  # type: ignore[attr-defined]
    return cast(Function, call)


def _numba_type(hint: Any, argument: Any) -> Any:
    if hint == Static:
        return types.IntegerLiteral(int(argument))
    if hint == Scalar:
        return numba.from_dtype(argument.dtype)
    if hint in _SCALAR_TYPES:
        return _SCALAR_TYPES[hint]
    if isinstance(argument, np.ndarray):
        layout, readonly = hint.__metadata__[0]
        return types.Array(_element_type(argument.dtype), argument.ndim, layout, readonly)
    fields = [_SCALAR_TYPES[field] for field in get_type_hints(hint).values()]
    return types.BaseTuple.from_types(fields, hint)


def _element_type(dtype: DType) -> Any:
    if is_bfloat16(dtype):
        return BFLOAT16_BITS
    return FLOAT16_BITS if dtype.char == "e" else numba.from_dtype(dtype)

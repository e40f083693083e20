"""Lazy compilation of kernels, with one variant for each dtype.

By default, numba compiles again for a read-only or a strided argument. A `kernel` takes each
array's layout from its annotation instead, so only dtypes, ranks and `Static` values make new
variants.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, TypeAlias, TypeVar, cast

import numba
import numpy as np
from llvmlite import binding
from numba import types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.typing import signature

from cuvision._core.dtypes import Array
from cuvision._core.forks import hold_during_forks
from cuvision._core.loading import run_uninterrupted
from cuvision._cpu.cache import KernelCache
from cuvision._cpu.compiler import OPTIONS, Compiler, helper
from cuvision._cpu.simd.half import stored_type
from cuvision._cpu.simd.primitives import primitive
from cuvision._cpu.thread_pool import abandoned_jobs, leave_if_abandoned

Function = TypeVar("Function", bound=Callable[..., Any])


class _Layout(NamedTuple):
    order: str
    readonly: bool


Input: TypeAlias = Annotated[Array, _Layout("A", readonly=True)]
Output: TypeAlias = Annotated[Array, _Layout("A", readonly=False)]
DenseInput: TypeAlias = Annotated[Array, _Layout("C", readonly=True)]
DenseOutput: TypeAlias = Annotated[Array, _Layout("C", readonly=False)]
# An integer that is a compile-time constant, and so can set the width of a vector.
Static: TypeAlias = Annotated[int, "static"]
# A NumPy scalar that keeps its dtype, such as a number in the compute type.
Scalar: TypeAlias = Annotated[Any, "scalar"]

_CHECKS_ALWAYS = bool(numba.config.BOUNDSCHECK)
_SCALAR_TYPES = {int: types.int64, float: types.float64, bool: types.boolean}

if numba.config.DISABLE_JIT:
    raise RuntimeError("cuvision's CPU kernels cannot run uncompiled; unset NUMBA_DISABLE_JIT")

hold_during_forks(global_compiler_lock._lock)  # the user's program may be compiling with numba too


def inline(function: Function) -> Function:
    """Compile a helper into the kernels that call it."""
    return cast(Function, helper(function))


def chooser(helpers: Mapping[int, Any]) -> Callable[[int], Any]:
    """Make a function that picks a helper by a `Static` in a kernel. Only that helper compiles."""

    @primitive
    def choose(typing: Any, key: Any) -> Any:
        chosen = helpers[key.literal_value]._numba_type_
        return signature(chosen, key), lambda context, *_: context.get_dummy_value()

    return choose


def kernel(function: Function) -> Function:
    """Compile a serial function on first use, and keep the result on disk.

    An argument may be a `NamedTuple`, whose fields take the same annotations as arguments.
    """
    dispatcher = numba.njit(pipeline_class=Compiler, **OPTIONS)(function)
    dispatcher._cache = KernelCache(function)
    annotations = inspect.get_annotations(function)
    hints = [annotations[name] for name in inspect.signature(function).parameters]
    read_variant = _variant_reader(hints)
    variants: dict[tuple[Any, ...], Callable[..., Any]] = {}

    def call(*arguments: Any) -> Any:
        if abandoned_jobs:
            leave_if_abandoned()
        key = read_variant(arguments)
        entry = variants.get(key)
        # The compiled entry point does not check its arguments' layouts, so they are checked here
        # when a variant is first used, and under NUMBA_BOUNDSCHECK on every call.
        if entry is None or _CHECKS_ALWAYS:
            _check_layouts(hints, arguments)
        if entry is None:
            kinds = tuple(map(_numba_type, hints, arguments))
            entry = variants[key] = run_uninterrupted(partial(dispatcher.compile, kinds))
        return entry(*arguments)

    call.dispatcher = dispatcher  # type: ignore[attr-defined]
    return cast(Function, call)


def target_name() -> str:
    """The processor and the platform that kernels are compiled for."""
    processor = numba.config.CPU_NAME or binding.get_host_cpu_name()
    return f"{processor} on {binding.get_process_triple()}"


def _field_hints(hint: Any) -> list[Any]:
    """The annotations of a record's fields, or an empty list if `hint` is not a record."""
    is_record = isinstance(hint, type) and issubclass(hint, tuple)
    return list(inspect.get_annotations(hint).values()) if is_record else []


def _leaves(hints: Sequence[Any], path: str) -> Iterator[tuple[Any, str]]:
    """Flatten nested records: yield each leaf's annotation, and an expression that reads it."""
    for position, hint in enumerate(hints):
        if fields := _field_hints(hint):
            yield from _leaves(fields, f"{path}[{position}]")
        else:
            yield hint, f"{path}[{position}]"


def _variant_reader(hints: Sequence[Any]) -> Callable[[tuple[Any, ...]], tuple[Any, ...]]:
    """A function from a call's arguments to its variant's key: dtypes, ranks and `Static`s.

    It is generated as one expression, since a loop would take a microsecond of each call.
    """
    terms = ""
    for hint, leaf in _leaves(hints, "arguments"):
        if hint == Static:
            terms += f"{leaf}, "
        elif hint not in _SCALAR_TYPES:
            terms += f"{leaf}.dtype, {leaf}.ndim, "
    return eval(f"lambda arguments: ({terms})")  # type: ignore[no-any-return]


def _check_layouts(hints: Sequence[Any], arguments: Sequence[Any]) -> None:
    for hint, argument in zip(hints, arguments, strict=True):
        if hint in (DenseInput, DenseOutput):
            assert argument.flags.c_contiguous
        elif isinstance(argument, tuple):
            _check_layouts(_field_hints(hint), argument)


def _numba_type(hint: Any, argument: Any) -> Any:
    if hint == Static:
        return types.IntegerLiteral(int(argument))
    if hint == Scalar:
        return numba.from_dtype(argument.dtype)
    if hint in _SCALAR_TYPES:
        return _SCALAR_TYPES[hint]
    if fields := _field_hints(hint):
        members = list(map(_numba_type, fields, argument))
        if all(field in _SCALAR_TYPES for field in fields):
            return types.BaseTuple.from_types(members, hint)
        return types.NamedTuple(members, hint)  # from_types would make each Static a plain integer
    layout, readonly = hint.__metadata__[0]
    return types.Array(stored_type(argument.dtype), argument.ndim, layout, readonly)


if TYPE_CHECKING:
    as_int64 = int
else:
    # Without this cast, numba compiles a helper again for each literal argument, and for int32.
    as_int64 = np.int64

"""The decorator on every public op: it sends a call to its device, and its result back."""

import functools
import sys
from collections.abc import Callable
from numbers import Real
from typing import Any, cast

import numpy as np

from cuvision._core.dispatch.entries import ENTRIES, ArrayRecord, Entry, Function
from cuvision._core.dispatch.results import with_arrays, with_out
from cuvision._core.dtypes import is_float
from cuvision._core.interop.export import (
    is_tensorflow_array,
    to_framework,
    untraced,
    with_refused_gradient,
)
from cuvision._core.interop.view import is_array, is_on_gpu
from cuvision._core.loading import load

_NEVER_FOREIGN = frozenset({np.ndarray, list, tuple, float, int, type(None)})


def operation(*arrays: str, **fields: Any) -> Callable[[Function], Function]:
    """Make a function a public op. The arguments are the fields of its `Entry`.

    On the host, the function runs on the caller's own arguments. On a GPU, it runs once for each
    geometry, on placeholders, to make a plan that later calls repeat. Every non-array argument is
    part of that geometry, except the floats and host arrays that `values` names. Those arrive as
    `Variable`s.

    The function returns NumPy arrays or placeholders. The caller gets `out` if there is one, and
    otherwise arrays of the first argument's framework.
    """

    def decorate(function: Function) -> Function:
        entry = ENTRIES[function.__name__] = Entry(function, arrays, **fields)
        entry.public = dispatcher(entry)
        return cast(Function, entry.public)

    return decorate


def dispatcher(op: Entry) -> Callable[..., Any]:
    body, starts_with_array = op.body, op.parameters[0] not in (*op.array_lists, *op.values)

    @functools.wraps(body)
    def dispatch(*args: Any, **kwargs: Any) -> Any:
        kind = type(args[0] if args and starts_with_array else first_array(op, args, kwargs))
        if kind is np.ndarray:
            result = body(*args, **kwargs)
        elif kind is getattr(sys.modules.get("cupy"), "ndarray", 0) or _has_gpu_data(
            op, args, kwargs
        ):
            result = load("cuvision._gpu.calls").call(op, args, kwargs)
        else:
            result = _call_on_host(op, args, kwargs)
        out = kwargs.get("out")
        return result if out is None else with_out(result, out)

    return untraced(dispatch)


def first_array(op: Entry, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The array that sets the result's framework: the first argument, or the first array in it.

    If the first argument is one of `values`, it may be on the host while the data is on a GPU. So
    the first GPU array among the arguments, if there is one, is returned instead. If it is a
    number, the next argument stands in for it.
    """
    name = op.parameters[0]
    first = args[0] if args else kwargs.get(name)
    if name in op.values:
        given = (*args, *kwargs.values())
        if isinstance(first, Real | np.generic):
            first = args[1] if len(args) > 1 else kwargs.get(op.parameters[1])
        return next((value for value in given if _is_gpu_array(op, name, value)), first)
    if name in op.array_lists and isinstance(first, (list, tuple)) and first:
        first = first[0]
    return _first_in(first)


def _first_in(value: Any) -> Any:
    return getattr(value, value.array_fields[0]) if isinstance(value, ArrayRecord) else value


def is_foreign_array(value: Any) -> bool:
    return type(value) not in _NEVER_FOREIGN and is_array(value)


def _is_gpu_array(op: Entry, name: str, value: Any) -> bool:
    return is_foreign_array(value) and is_on_gpu(op.name, name, value)


def _has_gpu_data(op: Entry, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether the first array argument that sets the device is on a GPU.

    Lists of numbers and host `values` do not set the device: they follow the other arrays. The op
    itself checks that those arrays are all on one device.
    """
    named = dict(zip(op.parameters, args, strict=False)) | kwargs
    for name in op.arrays:
        value: Any = named.get(name)
        is_list = isinstance(value, list | tuple)
        for position, entry in enumerate(value if is_list else [value]):
            if _is_gpu_array(op, f"{name}[{position}]" if is_list else name, _first_in(entry)):
                return True
        if not (is_list or value is None or name in op.values):
            break
    return False


def _call_on_host(op: Entry, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    result = op.body(*args, **kwargs)
    if kwargs.get("out") is not None:
        return result
    return with_arrays(result, functools.partial(export_result, op, args, kwargs))


def export_result(op: Entry, args: tuple[Any, ...], kwargs: dict[str, Any], array: Any) -> Any:
    """One array of a call's result, in the caller's framework."""
    like = first_array(op, args, kwargs)
    result = to_framework(array, like)
    if op.gives_indices or not is_tensorflow_array(like) or not is_float(array.dtype):
        return result
    return with_refused_gradient(op.name, result, [args, list(kwargs.values())])

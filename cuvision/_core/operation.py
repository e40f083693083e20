"""The decorator on every public op: it sends a call to its device, and its result back."""

import functools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from cuvision._core.dtypes import is_float
from cuvision._core.frameworks import (
    is_instance,
    is_tensorflows,
    to_framework,
    untraced,
    with_refused_gradient,
)
from cuvision._core.interchange import INDEX_OPS, import_cupy, is_array, share_array
from cuvision._core.loading import load
from cuvision._core.results import with_arrays

Function = TypeVar("Function", bound=Callable[..., Any])

_NEVER_FOREIGN = frozenset({np.ndarray, list, tuple, float, int, type(None)})


class Operation(NamedTuple):
    function: Callable[..., Any]
    parameters: tuple[str, ...]  # their names, in order
    arrays: frozenset[str]
    values: frozenset[str]
    leads_with_list: bool

    @property
    def name(self) -> str:
        return self.function.__name__


def operation(
    *arrays: str, values: tuple[str, ...] = (), leads_with_list: bool = False
) -> Callable[[Function], Function]:
    """`arrays` names the parameters that take arrays, or lists of them.

    On the host, the function runs on the caller's own arguments. On a GPU, it runs once for each
    geometry, on placeholders, to make a plan that later calls repeat. Any other argument is part
    of that geometry, unless `values` names it: floats and host arrays then arrive as `Variable`s.

    The function returns NumPy arrays or placeholders. The caller gets `out` if there is one, and
    otherwise arrays of the first argument's framework. With `leads_with_list` that argument is a
    list, and its first entry decides.
    """

    def decorate(function: Function) -> Function:
        code = function.__code__
        parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        assert set(parameters) >= {*arrays, *values}, function
        op = Operation(function, parameters, frozenset(arrays), frozenset(values), leads_with_list)

        @functools.wraps(function)
        def dispatch(*args: Any, **kwargs: Any) -> Any:
            kind = type(args[0] if args and not leads_with_list else first_array(op, args, kwargs))
            if kind is np.ndarray:
                result = function(*args, **kwargs)
            elif kind is getattr(sys.modules.get("cupy"), "ndarray", 0) or _has_gpu_data(
                op, args, kwargs
            ):
                result = load("cuvision._gpu.calls").call(op, args, kwargs)
            else:
                result = _call_on_host(op, args, kwargs)
            out = kwargs.get("out")
            return result if out is None else out

        return untraced(cast(Function, dispatch))

    return decorate


def first_array(op: Operation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The array whose framework the result takes."""
    first = args[0] if args else kwargs.get(op.parameters[0])
    return first[0] if op.leads_with_list and isinstance(first, (list, tuple)) and first else first


def is_foreign_array(value: Any) -> bool:
    if type(value) in _NEVER_FOREIGN:
        return False
    # In ONNX Runtime 1.23 an OrtValue has neither protocol.
    return is_array(value) or is_instance(value, "onnxruntime", "OrtValue")


def _has_gpu_data(op: Operation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Lists follow the first array, and the op checks that the other arrays agree with it."""
    named = dict(zip(op.parameters, args, strict=False)) | kwargs
    for name in filter(op.arrays.__contains__, op.parameters):
        value = named.get(name)
        if isinstance(value, list | tuple):
            for place, entry in enumerate(value):
                if is_foreign_array(entry) and _is_on_gpu(op, f"{name}[{place}]", entry):
                    return True
        elif value is not None:
            return _is_on_gpu(op, name, value)
    return False


def _is_on_gpu(op: Operation, name: str, value: Any) -> bool:
    if is_instance(value, "torch", "Tensor"):  # asking torch is faster than making a view
        return bool(value.is_cuda and import_cupy(op.name, name))
    return (
        is_foreign_array(value) and type(share_array(op.name, name, value).view) is not np.ndarray
    )


def _call_on_host(op: Operation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    result = op.function(*args, **kwargs)
    if kwargs.get("out") is not None:
        return None
    return with_arrays(result, functools.partial(hand_back, op, args, kwargs))


def hand_back(op: Operation, args: tuple[Any, ...], kwargs: dict[str, Any], array: Any) -> Any:
    """One array of a call's result, in the caller's framework."""
    like = first_array(op, args, kwargs)
    result = to_framework(array, like)
    if op.name in INDEX_OPS or not is_tensorflows(like) or not is_float(array.dtype):
        return result
    return with_refused_gradient(op.name, result, [args, list(kwargs.values())])

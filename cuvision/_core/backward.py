"""What the backward functions share."""

import functools
import itertools
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np

from cuvision._core.arrays import take_arrays
from cuvision._core.checks import check_number
from cuvision._core.devices import converted, new_full, new_result
from cuvision._core.dispatch.entries import ENTRIES, Entry, Function
from cuvision._core.dispatch.operation import operation
from cuvision._core.dispatch.placeholders import Variable, derived
from cuvision._core.dispatch.specs import ArraySpec
from cuvision._core.dtypes import Array, DType, compute_dtype_for, is_float


def backward_of(
    op: Callable[..., Any],
    record: Any = None,
    check: Callable[[str, dict[str, Any]], None] | None = None,
    values: tuple[str, ...] = (),
) -> Callable[[Function], Function]:
    """Like `operation`, for a backward: it takes `grad_output` and then the arrays of `op`.

    The backward returns the gradient of the op's one differentiable argument, or a `record` of
    several gradients. ``check(op, arguments)`` raises for a valid forward that has no backward.
    """
    forward = ENTRIES[op.__name__]

    def decorate(function: Function) -> Function:
        arrays = [name for name in forward.arrays if name != "out"]
        public = operation("grad_output", *arrays, values=forward.values + values)(function)
        entry = forward.backward = ENTRIES[function.__name__]
        entry.forward, entry.array_lists = forward, forward.array_lists
        entry.shape_function = functools.partial(_describe_gradients, forward, record)
        forward.check_backward = check or forward.check_backward
        return public

    return decorate


def _describe_gradients(
    forward: Entry, record: Any, op: str, /, grad_output: Any, **arguments: Any
) -> tuple[Any]:
    """The shape function of every backward: each gradient has the shape of its argument."""
    names, data = forward.differentiable, forward.arrays[0]
    shared = {name: value for name, value in arguments.items() if name in forward.parameters}
    result = forward.check(op, forward.bind(**shared))[0]
    result = result[0] if isinstance(result, tuple) else result  # indices get no gradient
    forward.check_backward(op, arguments)
    if "grad_output" in ENTRIES[op].values:
        grad_output = number_as_array(op, grad_output)
    check_grad_output(op, take_arrays(op, grad_output=grad_output)[0], result.shape, result.dtype)

    def describe(name: str, value: Any) -> ArraySpec:
        (array,) = take_arrays(op, **{name: value})
        return ArraySpec(array.shape, gradient_dtype(array.dtype, compute_dtype_for(result.dtype)))

    if data in forward.array_lists:
        return ([describe(data, array) for array in arguments[data]],)
    if record is None:
        return (describe(data, arguments[data]),)
    wanted = zip(names, check_wrt(op, arguments["wrt"], names), strict=True)
    inputs = [(name, arguments[name] if is_wanted else None) for name, is_wanted in wanted]
    return (record(*[value if value is None else describe(name, value) for name, value in inputs]),)


def check_wrt(op: str, wrt: Any, names: tuple[str, ...]) -> list[bool]:
    """For each of `names`, whether its gradient is wanted."""
    chosen = (wrt,) if isinstance(wrt, str) else wrt
    is_names = isinstance(chosen, tuple | list | set | frozenset) and all(
        isinstance(name, str) for name in chosen
    )
    if not is_names or not chosen or not set(chosen) <= set(names):
        raise (ValueError if is_names else TypeError)(
            f"{op}: wrt must name one or more of {', '.join(map(repr, names))}, got {wrt!r}"
        )
    return [name in chosen for name in names]


def new_gradients(
    op: str, wrt: Any, names: tuple[str, ...], arrays: dict[str, Array], compute_dtype: DType
) -> dict[str, Array]:
    """Allocate the gradient of each of `names` that is in both `wrt` and `arrays`."""
    wanted = itertools.compress(names, check_wrt(op, wrt, names))
    chosen = {name: arrays[name] for name in wanted if name in arrays}
    return {
        name: new_result(arrays["input"], array.shape, gradient_dtype(array.dtype, compute_dtype))
        for name, array in chosen.items()
    }


def number_as_array(op: str, grads: Any) -> Any:
    """If `grads` is a number, an array of it on the host. Anything else is returned as it is."""
    if isinstance(grads.example if type(grads) is Variable else grads, Real | np.generic):
        return derived(np.array, derived(check_number, op, "grad_output", grads))
    return grads


def check_grad_output(op: str, grads: Array, shape: tuple[int, ...], data: DType) -> Array:
    """Check the shape of `grads`. Cast it to the compute type unless its dtype is `data`.

    If `data` is an integer type, `grads` is always cast.
    """
    if grads.shape != shape:
        raise ValueError(
            f"{op}: grad_output must have the shape of the forward's result, {shape}, "
            f"got {grads.shape}"
        )
    is_readable = grads.dtype == data and is_float(data)
    return grads if is_readable else converted(grads, compute_dtype_for(data))


def gradient_dtype(argument: DType, compute_dtype: DType) -> DType:
    return argument if is_float(argument) else compute_dtype


def as_gradient_of(argument: Array, terms: Array, compute_dtype: DType) -> Array:
    """The gradient of `argument`: `terms`, summed over the axes along which it was broadcast."""
    dtype = gradient_dtype(argument.dtype, compute_dtype)
    if not (terms.size and argument.size):
        return new_full(argument, argument.shape, dtype)
    if terms.size > argument.size:
        lengths = (1,) * (terms.ndim - argument.ndim) + argument.shape
        for axis in reversed(range(terms.ndim)):
            if terms.shape[axis] != lengths[axis]:
                with np.errstate(all="ignore"):
                    terms = terms.sum(axis)
    return converted(terms.reshape(argument.shape), dtype)

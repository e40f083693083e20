"""Checking a call while JAX traces it: its arrays, its options and the shapes of its results."""

import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from cuvision._core.arrays import take_named_arrays
from cuvision._core.devices import converted
from cuvision._core.dispatch.entries import Entry
from cuvision._core.dispatch.specs import ArraySpec
from cuvision._core.interop.export import to_framework
from cuvision._core.interop.view import is_array
from cuvision._jax.callback import NO_AUTOCAST, Callback
from cuvision._jax.program import CheckedCall, run


def jax_function(op: Entry) -> Callable[..., Any]:
    """Build the op's function in `cuvision.jax`."""
    signature = inspect.signature(op.body)
    parameters = [each for each in signature.parameters.values() if each.name != "out"]
    signature = signature.replace(parameters=parameters)

    def function(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return _trace(op, bound.arguments)

    differentiable = ", ".join(f"`{name}`" for name in op.differentiable) or "nothing"
    function.__doc__ = (
        f"`cuvision.{op.name}`, without `out`. It is differentiable in {differentiable}."
    )
    function.__name__ = function.__qualname__ = op.name
    function.__module__ = "cuvision.jax"
    function.__signature__ = signature  # type: ignore[attr-defined]
    return function


def _trace(op: Entry, arguments: dict[str, Any]) -> Any:
    arrays = {
        name: _take(op, name, value)
        for name, value in arguments.items()
        if name in op.arrays and _is_traced(op, name, value)
    }
    # Whatever is not an array is left for the op to take or refuse.
    options = {name: value for name, value in arguments.items() if name not in arrays}
    frozen = tuple((name, _hashable(op.name, name, value)) for name, value in options.items())
    with NO_AUTOCAST:
        described = op.results(**jax.tree.map(ArraySpec.of, arrays), **options)
    specs, structure = jax.tree.flatten(described)
    results = tuple(
        jax.ShapeDtypeStruct(spec.shape, jax.dtypes.canonicalize_dtype(spec.dtype))
        for spec in specs
    )
    assert op.batching
    callback = Callback(op, frozen, results[0].ndim, op.batching(arrays))
    return jax.tree.unflatten(structure, run(CheckedCall(callback, results), arrays))


def _is_traced(op: Entry, name: str, value: Any) -> bool:
    if isinstance(value, float):
        return name not in op.static_floats
    return is_array(value) or isinstance(value, list | tuple)


def _take(op: Entry, name: str, value: Any) -> Any:
    if op.is_array_list(name, value):
        return [_take_array(op, f"{name}[{at}]", entry) for at, entry in enumerate(value)]
    return _take_array(op, name, value)


def _take_array(op: Entry, name: str, value: Any) -> Any:
    """A JAX array, or a NumPy array of a type that JAX has."""
    if isinstance(value, float) or any(isinstance(x, jax.Array) for x in jax.tree.leaves(value)):
        return value if isinstance(value, jax.Array) else jnp.asarray(value)
    (array,) = take_named_arrays(op.name, {name: value})
    if type(array) is not np.ndarray:
        return to_framework(array, like=jnp.zeros(0))
    return converted(array, jax.dtypes.canonicalize_dtype(array.dtype))


def _hashable(op: str, name: str, value: Any) -> Any:
    """Convert an option to a hashable form that means the same to the op."""
    if isinstance(value, jax.core.Tracer):
        raise TypeError(
            f"{op}: {name} must be known when the call is traced, got a traced {value.dtype}; "
            "close over it, or name it in jit's static_argnames"
        )
    if isinstance(value, list | tuple):
        return tuple(_hashable(op, name, entry) for entry in value)
    is_numeric = hasattr(type(value), "tolist")
    return _hashable(op, name, value.tolist()) if is_numeric else value

"""Checking a call while JAX traces it: its arrays, its options and the shapes of its results."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from cuvision._core.arrays import take_named_arrays
from cuvision._core.devices import converted
from cuvision._core.dtypes import DType
from cuvision._core.frameworks import to_framework
from cuvision._core.interchange import is_array
from cuvision._core.lending import lending
from cuvision._jax.callback import NO_AUTOCAST, Callback
from cuvision._jax.program import Arrays, Op, Plan, run


class _Described(Exception):
    """Stops an op that has checked its arguments, with the shape and type of its first result."""


def trace(op: Op, arguments: dict[str, Any]) -> list[jax.Array]:
    name = op.forward.__name__
    arrays = {
        key: _take(op, key, arguments[key])
        for key in op.arrays
        if is_array(arguments[key]) or isinstance(arguments[key], list | tuple | float)
    }
    # What is no array is the op's own to take or refuse.
    options = {key: value for key, value in arguments.items() if key not in arrays}
    frozen = tuple((key, _frozen(name, key, value)) for key, value in options.items())
    results = tuple(
        jax.ShapeDtypeStruct(result.shape, jax.dtypes.canonicalize_dtype(result.dtype))
        for result in op.results(_describe(op, arrays, options), arrays)
    )
    fold = op.fold_for(arrays)
    return list(run(Plan(op, Callback(op.forward, frozen, results[0].ndim, fold), results), arrays))


def _take(op: Op, name: str, value: Any) -> Any:
    if isinstance(value, list | tuple) and op.lists_arrays(name, value):
        return [_take_array(op, f"{name}[{at}]", entry) for at, entry in enumerate(value)]
    return _take_array(op, name, value)


def _take_array(op: Op, name: str, value: Any) -> Any:
    """A JAX array, or a NumPy array of a type that JAX has."""
    if isinstance(value, float) or any(isinstance(x, jax.Array) for x in jax.tree.leaves(value)):
        return value if isinstance(value, jax.Array) else jnp.asarray(value)
    (array,) = take_named_arrays(op.forward.__name__, {name: value})
    if type(array) is not np.ndarray:
        return to_framework(array, like=jnp.zeros(0))
    return converted(array, jax.dtypes.canonicalize_dtype(array.dtype))


def _frozen(op: str, name: str, value: Any) -> Any:
    """An option in a form that can be hashed, and that the op takes alike."""
    if isinstance(value, jax.core.Tracer):
        raise TypeError(
            f"{op}: {name} must be known when the call is traced, got a traced {value.dtype}; "
            "close over it, or name it in jit's static_argnames"
        )
    if isinstance(value, list | tuple):
        return tuple(_frozen(op, name, entry) for entry in value)
    is_numeric = hasattr(type(value), "tolist")
    return _frozen(op, name, value.tolist()) if is_numeric else value


def _describe(op: Op, arrays: Arrays, options: dict[str, Any]) -> jax.ShapeDtypeStruct:
    """The first result. The op checks stand-ins for its arrays, and so raises its own errors."""

    def stand_in(array: jax.Array) -> Any:
        return np.broadcast_to(np.zeros((), array.dtype), array.shape)

    def stop(shape: tuple[int, ...], dtype: DType) -> None:
        raise _Described(shape, dtype)

    try:
        with lending(stop), NO_AUTOCAST:
            # It returns only if it has no kernel to run.
            first = jax.tree.leaves(op.forward(**jax.tree.map(stand_in, arrays), **options))[0]
    except _Described as described:
        return jax.ShapeDtypeStruct(*described.args)
    return jax.ShapeDtypeStruct(first.shape, first.dtype)

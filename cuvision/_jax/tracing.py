"""Checking a call while JAX traces it: its arrays, its options and the shapes of its results."""

import functools
from numbers import Real
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from cuvision._core.arrays import take_named_arrays
from cuvision._core.devices import converted
from cuvision._core.dispatch.adapters import CONSTANT_TYPES, as_constant
from cuvision._core.dispatch.entries import ArrayRecord, Batching, Entry
from cuvision._core.dispatch.specs import ArraySpec
from cuvision._core.interop.export import to_framework
from cuvision._core.interop.view import is_array
from cuvision._jax.callback import NO_AUTOCAST
from cuvision._jax.program import Arrays, CheckedCall, run


class _Static(NamedTuple):
    op: Entry
    options: tuple[tuple[str, Any], ...]
    spelling: str  # tells 1, 1.0 and True apart, which are equal as keys


def call(op: Entry, arguments: dict[str, Any]) -> Any:
    """Run an op of `cuvision.jax`. Outside `jit`, a repeated call is neither checked nor traced."""
    arrays, options = {}, []
    for name, value in arguments.items():
        if name not in op.arrays and type(value) in CONSTANT_TYPES:
            options.append((name, value))
        elif name in op.arrays and isinstance(value, jax.Array):
            arrays[name] = value
        elif name in op.arrays and _is_traced(op, name, value):
            arrays[name] = _take(op, name, value)
        else:  # whatever is not an array is left for the op to take or refuse
            options.append((name, as_constant(op.name, name, value, _refuse_tracer)))
    static = _Static(op, tuple(options), repr(options))
    try:
        hash(static)
    except TypeError:
        _check(op, arrays, dict(options))  # no op takes such an option, and this says why
        raise
    return _trace(static, arrays)


@functools.partial(jax.jit, static_argnums=0, inline=True)
def _trace(static: _Static, arrays: Arrays) -> Any:
    op, options = static.op, dict(static.options)
    specs, structure = jax.tree.flatten(_check(op, arrays, options))
    results = tuple(
        jax.ShapeDtypeStruct(spec.shape, jax.dtypes.canonicalize_dtype(spec.dtype))
        for spec in specs
    )
    checked = CheckedCall(op, static.options, _batching(op, arrays, options), results)
    return jax.tree.unflatten(structure, run(checked, arrays))


def _check(op: Entry, arrays: Arrays, options: dict[str, Any]) -> Any:
    """The call's result, made of `ArraySpec`s."""
    specs = jax.tree.map(lambda x: ArraySpec(np.shape(x), jnp.result_type(x)), arrays)
    with NO_AUTOCAST:
        described = op.results(**specs, **options)
    for name in options.keys() & op.arrays:
        if not isinstance(options[name], Real | None):
            kind = type(options[name]).__name__
            raise TypeError(
                f"{op.name}: {name} must be an array, got {kind}; pass jnp.asarray({name})"
            )
    if updated := [name for name in op.updates(options) if name in arrays]:
        raise ValueError(
            f"{op.name}: {updated[0]} would be updated in place, which JAX does not allow; in "
            f"training pass None for {' and '.join(updated)}, and keep them up to date yourself"
        )
    return described


def _batching(op: Entry, arrays: Arrays, options: dict[str, Any]) -> Batching:
    # An empty list, which stands for no boxes, has too few axes to be batched.
    if any(array.shape == (0,) for array in jax.tree.leaves(arrays)):
        return "loop"
    return op.batching(op.bind(**arrays, **options)) if callable(op.batching) else op.batching


def _is_traced(op: Entry, name: str, value: Any) -> bool:
    if isinstance(value, float):
        return name not in op.static_floats
    return is_array(value) or isinstance(value, (list, tuple, ArrayRecord))


def _take(op: Entry, name: str, value: Any) -> Any:
    if op.is_array_list(name, value):
        return [_take_array(op, f"{name}[{at}]", entry) for at, entry in enumerate(value)]
    return _take_array(op, name, value)


def _take_array(op: Entry, name: str, value: Any) -> Any:
    """What `jit` takes as an array: JAX's own, a float, or a NumPy array of a type that JAX has."""
    if isinstance(value, (jax.Array, float)):
        return value
    if isinstance(value, ArrayRecord):
        return value.map_arrays(functools.partial(_take_array, op, name))
    if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(value)):
        return jnp.asarray(value)
    (array,) = take_named_arrays(op.name, {name: value}, may_be_bool={name})
    if type(array) is not np.ndarray:
        return to_framework(array, like=jnp.zeros(0))
    return converted(array, jax.dtypes.canonicalize_dtype(array.dtype))


def _refuse_tracer(op: str, name: str, value: Any) -> None:
    if isinstance(value, jax.core.Tracer):
        raise TypeError(
            f"{op}: {name} must be known when the call is traced, got a traced {value.dtype}; "
            "close over it, or name it in jit's static_argnames"
        )

"""A checked call, and its gradient, as steps of a JAX program."""

import functools
import os
import re
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero, custom_vjp_primal_tree_values
from jax.experimental.buffer_callback import buffer_callback

from cuvision._core.dispatch.adapters import (
    backward_arguments,
    backward_for,
    in_input_layout,
    with_determinism,
)
from cuvision._core.dispatch.entries import Batching, Entry
from cuvision._jax.callback import Callback

# By argument name: an array, or a list with one array for each level or image.
Arrays: TypeAlias = dict[str, Any]
Results: TypeAlias = Sequence[jax.ShapeDtypeStruct]

_WANTS_DETERMINISM = re.compile(
    r"--xla_gpu_(deterministic|exclude_nondeterministic)_ops(=(true|1))?(\s|$)", re.IGNORECASE
)


class CheckedCall(NamedTuple):
    op: Entry
    options: tuple[tuple[str, Any], ...]
    batching: Batching
    results: Results


def run(call: CheckedCall, arrays: Arrays) -> list[jax.Array]:
    # Cast outside the custom VJP, so that JAX sums a replicated array's gradient over devices.
    return _differentiable(call, _vary_like(arrays, arrays))


def _vary_like(values: Any, arrays: Arrays) -> Any:
    """Under `shard_map`, mark `values` as varying on every mesh axis that any array varies on."""

    def axes_of(array: jax.Array) -> frozenset[Any]:
        return frozenset(jax.typeof(array).manual_axis_type.varying)

    axes = frozenset().union(*map(axes_of, jax.tree.leaves(arrays)))
    return jax.tree.map(
        lambda value: jax.lax.pcast(value, tuple(axes - axes_of(value)), to="varying"), values
    )


def _call_back(call: CheckedCall, arrays: Arrays) -> list[jax.Array]:
    buffers, structure = jax.tree.flatten(arrays)
    callback = Callback(call.op, call.options, structure, call.results[0].ndim, call.batching)
    launch = buffer_callback(callback, list(call.results), vmap_method="expand_dims")
    return list(_vary_like(launch(buffers), arrays))


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _differentiable(call: CheckedCall, arrays: Arrays) -> list[jax.Array]:
    return _call_back(call, arrays)


def _forward(call: CheckedCall, primals: Arrays) -> tuple[list[jax.Array], Any]:
    arrays = custom_vjp_primal_tree_values(primals)
    # Whether an argument is differentiated is saved in the shape of an empty array. It cannot be
    # in the residuals' tree structure: JAX keeps one structure for all the traces of a function.
    marks = {
        name: jnp.zeros((0, sum(leaf.perturbed for leaf in jax.tree.leaves(primal))))
        for name, primal in primals.items()
    }
    return _differentiable(call, arrays), (arrays, marks)


def _backward(call: CheckedCall, saved: Any, cotangents: list[Any]) -> tuple[Arrays]:
    op, options, (arrays, marks) = call.op, dict(call.options), saved
    perturbed = [name for name, mark in marks.items() if mark.shape[1]]
    gradients: Arrays = dict.fromkeys(arrays)
    if all(isinstance(cotangent, SymbolicZero) for cotangent in cotangents):
        return (gradients,)
    # Raising here, and not in the forward, lets a result be used where no gradient flows.
    backward = backward_for(op, options, perturbed, "jax.lax.stop_gradient({})")
    wrt = tuple(name for name in op.differentiable if name in perturbed)
    is_deterministic = bool(_WANTS_DETERMINISM.search(os.environ.get("XLA_FLAGS", "")))
    grads = in_input_layout(cotangents[0], options, jnp.moveaxis)
    options = with_determinism(
        backward, backward_arguments(backward, options, wrt), is_deterministic
    )

    wanted, structure = jax.tree.flatten([arrays[name] for name in wrt])
    # An unbatched array needs a separate gradient for each index of a mapped axis, so loop.
    batching = "loop" if set(wrt) & set(op.unbatched) else call.batching
    results = [jax.ShapeDtypeStruct(array.shape, array.dtype) for array in wanted]
    computed = _call_back(
        CheckedCall(backward, tuple(options.items()), batching, results),
        arrays | {"grad_output": grads},
    )
    return (gradients | dict(zip(wrt, jax.tree.unflatten(structure, computed), strict=True)),)


_differentiable.defvjp(_forward, _backward, symbolic_zeros=True)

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

from cuvision._jax.callback import Callback

# By argument name: an array, or a list with one array for each level or image.
Arrays: TypeAlias = dict[str, Any]
Results: TypeAlias = Sequence[jax.ShapeDtypeStruct]

_WANTS_DETERMINISM = re.compile(
    r"--xla_gpu_(deterministic|exclude_nondeterministic)_ops(=(true|1))?(\s|$)", re.IGNORECASE
)


class CheckedCall(NamedTuple):
    callback: Callback
    results: Results


@functools.partial(jax.jit, static_argnums=0, inline=True)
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


def _call_back(callback: Callback, results: Results, arrays: Arrays) -> list[jax.Array]:
    launch = buffer_callback(callback, list(results), vmap_method="expand_dims")
    return list(_vary_like(launch(arrays), arrays))


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _differentiable(call: CheckedCall, arrays: Arrays) -> list[jax.Array]:
    return _call_back(call.callback, call.results, arrays)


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
    callback, op, (arrays, marks) = call.callback, call.callback.op, saved
    perturbed = {name for name, mark in marks.items() if mark.shape[1]}
    gradients: Arrays = dict.fromkeys(arrays)
    if all(isinstance(cotangent, SymbolicZero) for cotangent in cotangents):
        return (gradients,)
    # Raising here, and not in the forward, lets a result be used where no gradient flows.
    refused = sorted(perturbed - set(op.differentiable))
    if refused or op.backward is None:
        raise ValueError(
            f"{op.name}: {refused[0]} gets no gradient, but is being differentiated; "
            f"jax.lax.stop_gradient({refused[0]}) cuts the gradient there, so pass that only if "
            "nothing should be trained through it"
        )
    wrt = tuple(name for name in op.differentiable if name in perturbed)
    options = dict(callback.options)
    options.pop("dtype", None)
    grads = _in_layout(cotangents[0], options.pop("out_layout", None), options.get("layout"))
    options["deterministic"] = bool(_WANTS_DETERMINISM.search(os.environ.get("XLA_FLAGS", "")))
    if len(op.differentiable) > 1:
        options["wrt"] = wrt

    wanted, structure = jax.tree.flatten([arrays[name] for name in wrt])
    # An unbatched array needs a separate gradient for each index of a mapped axis, so loop.
    batching = "loop" if set(wrt) & set(op.unbatched) else callback.batching
    computed = _call_back(
        Callback(op.backward, tuple(options.items()), wanted[0].ndim, batching),
        [jax.ShapeDtypeStruct(array.shape, array.dtype) for array in wanted],
        arrays | {"grad_output": grads},
    )
    return (gradients | dict(zip(wrt, jax.tree.unflatten(structure, computed), strict=True)),)


def _in_layout(grads: jax.Array, current: str | None, wanted: str | None) -> jax.Array:
    if current is None or wanted is None or current.endswith("C") == wanted.endswith("C"):
        return grads
    return jnp.moveaxis(grads, -1, 1) if current.endswith("C") else jnp.moveaxis(grads, 1, -1)


_differentiable.defvjp(_forward, _backward, symbolic_zeros=True)

"""A checked call, and its gradient, as steps of a JAX program."""

import functools
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero, custom_vjp_primal_tree_values
from jax.experimental.buffer_callback import buffer_callback

from cuvision._jax.callback import Callback
from cuvision._jax.mapping import SHARED, Fold, into_batch

# An array, or a list with one for each level or image, by its argument's name.
Arrays: TypeAlias = dict[str, Any]
Results: TypeAlias = Sequence[jax.ShapeDtypeStruct]

_WANTS_DETERMINISM = re.compile(
    r"--xla_gpu_(deterministic|exclude_nondeterministic)_ops(=(true|1))?(\s|$)", re.IGNORECASE
)


@dataclass(frozen=True, eq=False)
class Op:
    forward: Callable[..., Any]
    arrays: tuple[str, ...]  # the names of its array arguments
    backward: Callable[..., Any] | None = None
    differentiable: tuple[str, ...] = ()  # in the order of the backward's record
    # How the axes of `vmap` can be folded away, for these arrays.
    fold_for: Callable[[Arrays], Fold | None] = lambda _: into_batch
    # Whether a list that is given for an argument is several arrays, and not the rows of one.
    lists_arrays: Callable[[str, Any], bool] = lambda *_: False
    # All the results, from the first and the arrays.
    results: Callable[[jax.ShapeDtypeStruct, Arrays], Results] = lambda first, _: [first]


class Plan(NamedTuple):
    op: Op
    callback: Callback
    results: Results


@functools.partial(jax.jit, static_argnums=0, inline=True)
def run(plan: Plan, arrays: Arrays) -> list[jax.Array]:
    # Outside the custom rule, JAX itself sums over devices the gradient of what they share.
    return _differentiable(plan, _vary_like(arrays, arrays))


def _vary_like(values: Any, arrays: Arrays) -> Any:
    """Under `shard_map`, mark `values` as differing between devices wherever an array does."""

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
def _differentiable(plan: Plan, arrays: Arrays) -> list[jax.Array]:
    return _call_back(plan.callback, plan.results, arrays)


def _forward(plan: Plan, primals: Arrays) -> tuple[list[jax.Array], Any]:
    arrays = custom_vjp_primal_tree_values(primals)
    # Whether an argument is differentiated is saved as the shape of an empty array. It cannot be
    # in the structure of what is saved: JAX remembers one for all the traces of a function.
    marks = {
        name: jnp.zeros((0, sum(leaf.perturbed for leaf in jax.tree.leaves(primal))))
        for name, primal in primals.items()
    }
    return _differentiable(plan, arrays), (arrays, marks)


def _backward(plan: Plan, saved: Any, cotangents: list[Any]) -> tuple[Arrays]:
    (op, callback, _), (arrays, marks) = plan, saved
    varied = {name for name, mark in marks.items() if mark.shape[1]}
    gradients: Arrays = dict.fromkeys(arrays)
    if all(isinstance(cotangent, SymbolicZero) for cotangent in cotangents):
        return (gradients,)
    # Raising here, and not in the forward, lets a result be used where no gradient flows.
    refused = sorted(varied - set(op.differentiable))
    if refused or op.backward is None:
        raise ValueError(
            f"{op.forward.__name__}: {refused[0]} gets no gradient, but is being differentiated; "
            f"jax.lax.stop_gradient({refused[0]}) cuts the gradient there, so pass that only if "
            "nothing should be trained through it"
        )
    wrt = tuple(name for name in op.differentiable if name in varied)
    options = dict(callback.options)
    options.pop("dtype", None)
    grads = _in_layout(cotangents[0], options.pop("out_layout", None), options.get("layout"))
    options["deterministic"] = bool(_WANTS_DETERMINISM.search(os.environ.get("XLA_FLAGS", "")))
    if len(op.differentiable) > 1:
        options["wrt"] = wrt

    wanted, structure = jax.tree.flatten([arrays[name] for name in wrt])
    # Each entry along a mapped axis needs a gradient of its own for what a batch shares.
    fold = callback.fold if SHARED.isdisjoint(wrt) else None
    computed = _call_back(
        Callback(op.backward, tuple(options.items()), wanted[0].ndim, fold),
        [jax.ShapeDtypeStruct(array.shape, array.dtype) for array in wanted],
        arrays | {"grad_output": grads},
    )
    return (gradients | dict(zip(wrt, jax.tree.unflatten(structure, computed), strict=True)),)


def _in_layout(grads: jax.Array, given: str | None, wanted: str | None) -> jax.Array:
    if given is None or wanted is None or given.endswith("C") == wanted.endswith("C"):
        return grads
    return jnp.moveaxis(grads, -1, 1) if given.endswith("C") else jnp.moveaxis(grads, 1, -1)


_differentiable.defvjp(_forward, _backward, symbolic_zeros=True)

"""Removing the leading axes that `vmap` adds to XLA's buffers, in as few calls as possible."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax

from cuvision._core.batch_views import merge_axes
from cuvision._core.devices import broadcast_to
from cuvision._core.dispatch.entries import Batching
from cuvision._core.dtypes import Array


class Call(NamedTuple):
    """An op's call, in which every array starts with `depth` mapped axes.

    An argument has length 1 on any of those axes that it is not mapped over.
    """

    depth: int
    arrays: dict[str, Any]  # each an array, or a list of them
    options: dict[str, Any]
    results: list[Array]


def unmapped(call: Call, batching: Batching, unbatched: tuple[str, ...]) -> Iterator[Call]:
    """Split `call` into equivalent calls on views that have no mapped axes."""
    if not call.depth:
        yield call
    elif batching == "broadcast":
        yield _into_broadcast(call)
    elif batching != "loop" and (merged := _into_batch(call, batching, unbatched)):
        yield _with_batch_in_size(merged) if batching == "batch_and_size" else merged
    else:
        for index in range(len(call.results[0])):
            yield from unmapped(_at_index(call, index), batching, unbatched)


def _at_index(call: Call, index: int) -> Call:
    arrays, results = jax.tree.map(
        lambda array: array[index if len(array) > 1 else 0, ...], (call.arrays, call.results)
    )
    return Call(call.depth - 1, arrays, call.options, results)


def _into_batch(call: Call, batching: Batching, unbatched: tuple[str, ...]) -> Call | None:
    """The mapped axes merged into each array's batch axis, or None if that would take a copy."""
    depth, arrays, options, results = call
    mapped = results[0].shape[:depth]

    def join(array: Array) -> Array | None:
        view = broadcast_to(array, mapped + array.shape[depth:]) if array.size else None
        for _ in range(depth - (batching == "new_batch")):
            view = None if view is None else merge_axes(view, 0)
        return view

    def drop(array: Array) -> Array | None:
        is_mapped = math.prod(array.shape[:depth]) > 1
        return None if is_mapped else array.reshape(array.shape[depth:])

    arrays = {
        name: jax.tree.map(drop if name in unbatched else join, arrays[name]) for name in arrays
    }
    results = [join(result) for result in results]
    views = jax.tree.leaves((arrays, results), is_leaf=lambda view: view is None)
    if any(view is None for view in views):
        return None
    return Call(0, arrays, options, results)


def _with_batch_in_size(call: Call) -> Call:
    size = len(call.results[0]), *call.options["size"][1:]
    return call._replace(options=call.options | {"size": size})


def _into_broadcast(call: Call) -> Call:
    """Align the mapped axes of all the arrays, for an op that broadcasts leading axes itself.

    Each array gets the whole of those axes, so that a backward does not sum over them.
    """
    depth, arrays, options, results = call
    rank = max(array.ndim for name, array in arrays.items() if name != "grad_output")

    def widen(name: str, array: Array) -> Array:
        array = broadcast_to(array, results[0].shape[:depth] + array.shape[depth:])
        missing = 0 if name == "grad_output" else rank - array.ndim
        return array[(slice(None),) * depth + (None,) * missing]

    return Call(0, {name: widen(name, array) for name, array in arrays.items()}, options, results)

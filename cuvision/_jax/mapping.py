"""The axes that `vmap` puts first on XLA's buffers, taken away in as few calls as can be."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import jax

from cuvision._core.batches import joined
from cuvision._core.devices import broadcast_to
from cuvision._core.dtypes import Array

# The arrays that serve a whole batch, and have no axis for it.
SHARED = frozenset({"weight", "bias", "fill"})


class Call(NamedTuple):
    """Every array starts with `depth` mapped axes. An argument has 1 for those it is not on."""

    depth: int
    arrays: dict[str, Any]  # each an array, or a list of them
    options: dict[str, Any]
    results: list[Array]


# Gives the same work with no mapped axes, or None if that would take a copy.
Fold: TypeAlias = Callable[[Call], Call | None]


def unmapped(call: Call, fold: Fold | None) -> Iterator[Call]:
    """Calls with no mapped axes, on views, that together do what `call` does."""
    if not call.depth:
        yield call
    elif fold and (folded := fold(call)):
        yield folded
    else:
        for index in range(len(call.results[0])):
            yield from unmapped(_entry(call, index), fold)


def _entry(call: Call, index: int) -> Call:
    arrays, results = jax.tree.map(
        lambda array: array[index if len(array) > 1 else 0, ...], (call.arrays, call.results)
    )
    return Call(call.depth - 1, arrays, call.options, results)


def into_batch(call: Call) -> Call | None:
    """For an op whose results, and whose arrays that are not `SHARED`, start with the batch."""
    depth, arrays, options, results = call
    mapped = results[0].shape[:depth]

    def join(array: Array) -> Array | None:
        view = broadcast_to(array, mapped + array.shape[depth:]) if array.size else None
        for _ in mapped:
            view = None if view is None else joined(view, 0)
        return view

    def drop(array: Array) -> Array | None:
        is_mapped = math.prod(array.shape[:depth]) > 1
        return None if is_mapped else array.reshape(array.shape[depth:])

    arrays = {name: jax.tree.map(drop if name in SHARED else join, arrays[name]) for name in arrays}
    results = [join(result) for result in results]
    views = jax.tree.leaves((arrays, results), is_leaf=lambda view: view is None)
    if any(view is None for view in views):
        return None
    return Call(0, arrays, options, results)


def into_batch_and_size(call: Call) -> Call | None:
    """For `affine_grid`, whose `size` repeats the batch."""
    if folded := into_batch(call):
        size = len(folded.results[0]), *call.options["size"][1:]
        return folded._replace(options=call.options | {"size": size})
    return None


def into_broadcast(call: Call) -> Call:
    """For an op that broadcasts its arrays' leading axes itself."""
    rank = max(array.ndim for array in jax.tree.leaves(call.arrays))

    def widen(array: Array) -> Array:
        return array[(slice(None),) * call.depth + (None,) * (rank - array.ndim)]

    return call._replace(depth=0, arrays=jax.tree.map(widen, call.arrays))

"""Any number of broadcast batch axes, for kernels that take exactly one."""

import itertools
import math
from collections.abc import Iterator

from cuvision._core.arrays import module_of
from cuvision._core.dtypes import Array


def broadcast_to(array: Array, shape: tuple[int, ...]) -> Array:
    """An array of that shape already is left as it is, and so stays writable."""
    return array if array.shape == shape else module_of(array).broadcast_to(array, shape)


def batch_views(batch: tuple[int, ...], *arrays: tuple[Array, int]) -> Iterator[list[Array]]:
    """Views with one batch axis that together cover `batch`. Nothing is copied.

    Each array comes with the number of its last axes that are not batch axes.
    """
    if not batch:
        yield [array[None] for array, _ in arrays]
        return
    views = [broadcast_to(array, (*batch, *array.shape[-rank:])) for array, rank in arrays]
    if len(batch) == 1 or all(_merges(view, len(batch)) for view in views):
        yield [view.reshape(math.prod(batch), *view.shape[len(batch) :]) for view in views]
        return
    longest = batch.index(max(batch))
    choices = [[slice(None)] if axis == longest else range(n) for axis, n in enumerate(batch)]
    for index in itertools.product(*choices):
        yield [view[index] for view in views]


def _merges(array: Array, rank: int) -> bool:
    """Whether the first axes step through memory as one axis would."""
    axes = [(n, step) for n, step in zip(array.shape[:rank], array.strides, strict=False) if n > 1]
    return all(outer == n * step for (_, outer), (n, step) in itertools.pairwise(axes))

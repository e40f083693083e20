"""Views with fewer axes, for kernels that take a fixed number of them."""

import itertools
import math
from collections.abc import Iterator

from cuvision._core.devices import broadcast_to
from cuvision._core.dtypes import Array


def batch_views(batch: tuple[int, ...], *arrays: tuple[Array, int]) -> Iterator[list[Array]]:
    """Views with one batch axis that together cover `batch`. Nothing is copied.

    Each array comes paired with the number of its trailing axes that are not batch axes.
    """
    if not batch:
        yield [array[None] for array, _ in arrays]
        return
    views = [broadcast_to(array, (*batch, *array.shape[-rank:])) for array, rank in arrays]
    if len(batch) == 1 or all(_can_merge(view, slice(len(batch))) for view in views):
        yield [view.reshape(math.prod(batch), *view.shape[len(batch) :]) for view in views]
        return
    longest = batch.index(max(batch))
    choices = [[slice(None)] if axis == longest else range(n) for axis, n in enumerate(batch)]
    for index in itertools.product(*choices):
        yield [view[index] for view in views]


def merge_axes(array: Array, axis: int) -> Array | None:
    """A view of a non-empty array with `axis` and the next merged, or None if that needs a copy."""
    if not _can_merge(array, slice(axis, axis + 2)):
        return None
    return array.reshape(*array.shape[:axis], -1, *array.shape[axis + 2 :])


def flatten_depth(array: Array, axis: int) -> Array:
    """Merge a volume's depth, at `axis`, into its rows, to make it 4-D. This may copy."""
    if array.ndim == 4:
        return array
    shape = array.shape
    return array.reshape(*shape[:axis], shape[axis] * shape[axis + 1], *shape[axis + 2 :])


def _can_merge(array: Array, chosen: slice) -> bool:
    """Whether the chosen axes step through memory as one axis would."""
    pairs = zip(array.shape[chosen], array.strides[chosen], strict=True)
    axes = [(n, step) for n, step in pairs if n > 1]
    return all(outer == n * step for (_, outer), (n, step) in itertools.pairwise(axes))

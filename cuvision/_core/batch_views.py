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


def with_three_axes(*arrays: Array) -> list[Array]:
    """Reshape non-empty arrays of one shape to one shape of three axes, the last as long as can be.

    An array is copied only if their strides, taken together, leave more than three axes.
    """
    if all([array.flags.c_contiguous for array in arrays]):
        return [array.reshape(1, 1, -1) for array in arrays]
    shape, stop = arrays[0].shape, arrays[0].ndim
    lengths: list[int] = []
    for start in reversed(range(1, stop)):
        if len(lengths) < 2 and not all(_can_merge(x, slice(start - 1, stop)) for x in arrays):
            lengths.insert(0, math.prod(shape[start:stop]))
            stop = start
    merged = (1, 1, math.prod(shape[:stop]), *lengths)[-3:]
    return [array.reshape(merged) for array in arrays]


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

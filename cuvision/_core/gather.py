"""The op behind `Detections.gather`."""

import math
from collections.abc import Callable

import numpy as np

from cuvision._core.arrays import take_named_arrays
from cuvision._core.devices import backend_for, converted, new_result
from cuvision._core.dispatch.entries import Entry
from cuvision._core.dispatch.operation import dispatcher
from cuvision._core.dtypes import INDEX, Array

_OP = "Detections.gather"


# Each adapter adds a function that gathers with its framework's own ops, so that the call can be
# traced and differentiated. It gives None for a call that needs neither.
FRAMEWORK_GATHERS: list[Callable[[Array, Array], Array | None]] = []


def gather(array: Array, indices: Array) -> Array:
    for function in FRAMEWORK_GATHERS:
        if (result := function(array, indices)) is not None:
            return result
    return _gather_with_kernel(array, indices)


def _gather(array: Array, indices: Array) -> Array:
    array, indices = take_named_arrays(_OP, {"array": array, "indices": indices}, {"array"})
    *batch, picks = indices.shape
    rows, *row_shape = _check_shapes(array, indices)
    if type(indices) is np.ndarray:
        check_range(int(indices.max(initial=-1)), rows, bool(batch))
    result = new_result(array, (*indices.shape, *row_shape), array.dtype)
    if result.size:
        images, columns = math.prod(batch), math.prod(row_shape)
        backend_for(array, "gather_rows").gather_rows(
            array.reshape(images, rows, columns),
            converted(indices, INDEX).reshape(images, picks),
            result.reshape(images, picks, columns),
        )
    return result


_ENTRY = Entry(_gather, ("array", "indices"))
_ENTRY.name = _OP
_gather_with_kernel = dispatcher(_ENTRY)


def prepare_picks(array: Array, indices: Array) -> tuple[Array, int, Array, Array]:
    """An array with at least one row, its axis of rows, indices in range, and which are real."""
    count, *row_shape = _check_shapes(array, indices)
    axis, picks = indices.ndim - 1, indices.reshape((*indices.shape, *[1] * len(row_shape)))
    rows = array if count else array.sum(axis, keepdims=True, dtype=array.dtype)
    return rows, axis, picks.clip(0, max(count - 1, 0)), (picks >= 0) & (picks < count)


def _check_shapes(array: Array, indices: Array) -> tuple[int, ...]:
    """The shape of one image's part of `array`."""
    batch = list(indices.shape[:-1])
    if array.ndim <= len(batch) or list(array.shape[: len(batch)]) != batch:
        remedy = "; for one image pass array[None]" if batch == [1] else ""
        axes = ", ".join(map(str, (*batch, "N", "...")))
        raise ValueError(f"{_OP}: array must be [{axes}], got {tuple(array.shape)}{remedy}")
    return tuple(array.shape[len(batch) :])


def check_range(highest: int, rows: int, has_batch: bool) -> None:
    if highest >= rows:
        remedy = "for [B, K, N] pass array.swapaxes(1, 2)"
        raise ValueError(
            f"{_OP}: array must have a row for each of the N input boxes, but has {rows} where a "
            f"detection is box {highest}; "
            + (remedy if has_batch else "for one image's record pass array[image]")
        )

"""The op behind `Detections.gather`."""

import math

import numpy as np

from cuvision._core.arrays import take_named_arrays
from cuvision._core.devices import backend_for, converted, new_result
from cuvision._core.dispatch.entries import Entry
from cuvision._core.dispatch.operation import dispatcher
from cuvision._core.dtypes import INDEX, Array

_OP = "Detections.gather"


def _gather(array: Array, indices: Array) -> Array:
    array, indices = take_named_arrays(_OP, {"array": array, "indices": indices}, {"array"})
    *batch, picks = indices.shape
    if array.ndim <= len(batch) or list(array.shape[: len(batch)]) != batch:
        remedy = "; for one image pass array[None]" if batch == [1] else ""
        axes = ", ".join(map(str, (*batch, "N", "...")))
        raise ValueError(f"{_OP}: array must be [{axes}], got {array.shape}{remedy}")
    rows, *row_shape = array.shape[len(batch) :]
    if type(indices) is np.ndarray and indices.max(initial=-1) >= rows:
        remedy = "for [B, K, N] pass array.swapaxes(1, 2)"
        raise ValueError(
            f"{_OP}: array must have a row for each of the N input boxes, but has {rows} where a "
            f"detection is box {indices.max()}; "
            + (remedy if batch else "for one image's record pass array[image]")
        )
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
gather = dispatcher(_ENTRY)

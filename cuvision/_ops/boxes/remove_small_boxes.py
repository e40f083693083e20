"""Filtering boxes by size."""

from collections.abc import Iterator
from typing import Any

from cuvision._core.arrays import take_arrays
from cuvision._core.checks import check_threshold
from cuvision._core.devices import backend_for, new_full
from cuvision._core.dispatch.entries import samples_of, shape_function
from cuvision._core.dispatch.operation import operation
from cuvision._core.dispatch.placeholders import derived
from cuvision._core.dispatch.samples import Arguments, SampleData, arguments
from cuvision._core.dispatch.specs import ArraySpec
from cuvision._core.dtypes import INDEX, compute_dtype_for
from cuvision._ops.boxes.formats import as_floats, check_boxes
from cuvision.typing import Array, ArrayLike


@operation("boxes", values=("min_size",), gives_indices=True, has_fixed_shape=False)
def remove_small_boxes(boxes: ArrayLike, min_size: float) -> Array:
    """Find the xyxy boxes whose width and height are both at least `min_size`.

    Parameters
    ----------
    boxes : [N, 4] array
    min_size : float

    Returns
    -------
    int64 array
        The indices of those boxes, in order. On a GPU the call syncs with the host once.

    Examples
    --------
    >>> import cuvision
    >>> cuvision.remove_small_boxes([[0, 0, 9, 1], [0, 0, 2, 2]], 2)
    array([1])
    """
    _, floats, min_size = _check("remove_small_boxes", boxes, min_size)
    if not len(floats):
        return new_full(floats, (0,), INDEX)
    return backend_for(floats, "boxes.per_box").remove_small_boxes(floats, min_size)


@shape_function(remove_small_boxes)
def _check(op: str, boxes: Any, min_size: Any) -> tuple[ArraySpec, Array, float]:
    (boxes,) = take_arrays(op, boxes=boxes)
    floats = as_floats(check_boxes(op, "boxes", boxes, None, "N"))
    min_size = derived(check_threshold, op, "min_size", min_size, compute_dtype_for(floats.dtype))
    return ArraySpec((None,), INDEX), floats, min_size


@samples_of(remove_small_boxes)
def _samples(data: SampleData) -> Iterator[Arguments]:
    yield arguments(data.boxes(20), 20)

"""Filtering boxes by size."""

from cuvision._core.arrays import take_arrays
from cuvision._core.boxes import check_boxes
from cuvision._core.checks import check_threshold
from cuvision._core.devices import backend_for, converted, full_beside
from cuvision._core.dtypes import INDEX, Array, compute_dtype, exact_float_dtype
from cuvision._core.operation import operation
from cuvision._core.placeholders import derived


@operation("boxes", values=("min_size",))
def remove_small_boxes(boxes: Array, min_size: float) -> Array:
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
    op = "remove_small_boxes"
    (boxes,) = take_arrays(op, boxes=boxes)
    boxes = check_boxes(op, "boxes", boxes, None, "N")
    readable = exact_float_dtype(boxes.dtype)
    min_size = derived(check_threshold, op, "min_size", min_size, compute_dtype(readable))
    if not len(boxes):
        return full_beside(boxes, (0,), INDEX)
    return backend_for(boxes, op)(converted(boxes, readable), min_size)

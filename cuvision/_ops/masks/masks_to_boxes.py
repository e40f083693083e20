"""The boxes around masks."""

from collections.abc import Iterator
from typing import Any

from cuvision._core.devices import backend_for, new_full
from cuvision._core.dispatch.entries import samples_of, shape_function
from cuvision._core.dispatch.operation import operation
from cuvision._core.dispatch.samples import SIDE, Arguments, SampleData, arguments
from cuvision._core.dispatch.specs import ArraySpec
from cuvision._core.dtypes import FLOAT32
from cuvision._ops.masks.params import take_masks
from cuvision.typing import Array, ArrayLike


@operation("masks", gives_indices=True, batching="batch")
def masks_to_boxes(masks: ArrayLike) -> Array:
    """The xyxy bounding box of each mask's non-zero pixels.

    Parameters
    ----------
    masks : [N, H, W] array
        Of bool or any real dtype.

    Returns
    -------
    [N, 4] float32 array
        The indices of the first and last non-zero column and row, so a single pixel gives an empty
        box. Add 1 to x2 and y2 for the pixels' outer edges. An empty mask gives zeros.

    Examples
    --------
    >>> import numpy as np, cuvision
    >>> masks = np.zeros((1, 8, 8), bool)
    >>> masks[0, 2:5, 3:7] = True
    >>> cuvision.masks_to_boxes(masks)
    array([[3., 2., 6., 4.]], dtype=float32)
    """
    result, taken = _check("masks_to_boxes", masks)
    if taken.size == 0:
        return new_full(taken, result.shape, result.dtype)
    return backend_for(taken, "masks.masks_to_boxes").masks_to_boxes(taken)


@shape_function(masks_to_boxes)
def _check(op: str, masks: Any) -> tuple[ArraySpec, Array]:
    (masks,) = take_masks(op, masks=masks)
    return ArraySpec((len(masks), 4), FLOAT32), masks


@samples_of(masks_to_boxes)
def _samples(data: SampleData) -> Iterator[Arguments]:
    masks = data.coordinates(3, SIDE, SIDE) > 1
    yield arguments(masks)
    yield arguments(masks.astype(data.dtype))

"""The boxes around masks."""

from cuvision._core.arrays import take_named_arrays
from cuvision._core.devices import backend_for, full_beside
from cuvision._core.dtypes import FLOAT32, Array
from cuvision._core.operation import operation


@operation("masks")
def masks_to_boxes(masks: Array) -> Array:
    """The xyxy box around the pixels of each mask that are not zero.

    Parameters
    ----------
    masks : [N, H, W] array
        Of bool or any real dtype.

    Returns
    -------
    [N, 4] float32 array
        The first and the last column and row, so one pixel gives an empty box: add 1 to x2 and
        y2 for the pixels' outer edges. An empty mask gives zeros.

    Examples
    --------
    >>> import numpy as np, cuvision
    >>> masks = np.zeros((1, 8, 8), bool)
    >>> masks[0, 2:5, 3:7] = True
    >>> cuvision.masks_to_boxes(masks)
    array([[3., 2., 6., 4.]], dtype=float32)
    """
    op = "masks_to_boxes"
    (masks,) = take_named_arrays(op, {"masks": masks}, "fiub")
    if masks.ndim != 3:
        remedies = {2: "; for one mask pass masks[None]", 4: "; for [N, 1, H, W] pass masks[:, 0]"}
        raise ValueError(
            f"{op}: masks must be [N, H, W], got {masks.shape}{remedies.get(masks.ndim, '')}"
        )
    if masks.size == 0:
        return full_beside(masks, (len(masks), 4), FLOAT32)
    return backend_for(masks, op)(masks)

"""RoIAlign of rotated regions."""

from collections.abc import Sequence
from typing import Any

from cuvision._core.dtypes import Array
from cuvision._core.operation import operation
from cuvision._core.regions import ROTATED, check_bins, single_level
from cuvision._ops.roi_family import backward, forward


@operation("input", "boxes", "out")
def roi_align_rotated(
    input: Array,
    boxes: Array | Sequence[Array],
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    *,
    layout: str | None = None,
    out_layout: str | None = None,
    dtype: Any = None,
    out: Array | None = None,
) -> Array:
    """`roi_align` with ``aligned=True``, for rotated regions, which come out upright.

    Parameters
    ----------
    boxes : [K, 6] array, [N, L, 5] array, or one [L, 5] array per image
        cxcywhr: the centre, the size, and degrees counter-clockwise on screen. In the first form
        each row starts with its image's index. `spatial_scale` leaves the angle as it is.
    input, output_size, spatial_scale, sampling_ratio, layout, out_layout, dtype, out
        As in `roi_align`.

    Returns
    -------
    [K, C, height, width] array

    Examples
    --------
    >>> import numpy as np, cuvision
    >>> image = np.array([[[[1, 2], [3, 4]]]], np.uint8)
    >>> cuvision.roi_align_rotated(image, [[0, 1, 1, 2, 2, 90]], 2)[0, 0]
    array([[3, 1],
           [4, 2]], dtype=uint8)
    """
    op = "roi_align_rotated"
    bins = check_bins(op, ROTATED, output_size, sampling_ratio, True)
    return forward(
        op, single_level(op, input, spatial_scale), boxes, bins, layout, out, dtype, out_layout
    )


@operation("grad_output", "input", "boxes")
def roi_align_rotated_backward(
    grad_output: Array,
    input: Array,
    boxes: Array | Sequence[Array],
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    *,
    layout: str | None = None,
    deterministic: bool = False,
) -> Array:
    """The gradient of `roi_align_rotated`'s input, with arguments as in `roi_align_backward`.

    Examples
    --------
    >>> import numpy as np, cuvision
    >>> image, grad = np.zeros((1, 1, 2, 2)), np.array([[[[3.0, 1], [4, 2]]]])
    >>> cuvision.roi_align_rotated_backward(grad, image, [[0, 1, 1, 2, 2, 90]], 2)[0, 0]
    array([[1., 2.],
           [3., 4.]])
    """
    op = "roi_align_rotated_backward"
    bins = check_bins(op, ROTATED, output_size, sampling_ratio, True)
    inputs = single_level(op, input, spatial_scale)
    return backward(op, grad_output, inputs, boxes, bins, layout, deterministic)[0]

"""Position-sensitive RoIAlign."""

from collections.abc import Sequence

from cuvision._core.dtypes import Array
from cuvision._core.operation import operation
from cuvision._core.regions import ALIGN, check_bins, single_level
from cuvision._ops.roi_family import backward, forward


@operation("input", "boxes", "out")
def ps_roi_align(
    input: Array,
    boxes: Array | Sequence[Array],
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    *,
    layout: str | None = None,
    out: Array | None = None,
) -> Array:
    """`roi_align` with ``aligned=True``, in which each bin reads channels of its own.

    Parameters
    ----------
    input : [N, C * height * width, H, W] array
        Channel c of bin (i, j) comes from channel ``(c * height + i) * width + j``.
    boxes, output_size, spatial_scale, sampling_ratio, layout
        As in `roi_align`.
    out : array, optional
        As in `roi_pool`.

    Returns
    -------
    [K, C, height, width] array

    Examples
    --------
    >>> import numpy as np, cuvision
    >>> maps = np.arange(4.0).reshape(1, 4, 1, 1) * np.ones((8, 8))
    >>> cuvision.ps_roi_align(maps, [[0, 0, 0, 8, 8]], 2)[0, 0]
    array([[0., 1.],
           [2., 3.]])
    """
    op = "ps_roi_align"
    bins = check_bins(op, ALIGN, output_size, sampling_ratio, True, is_position_sensitive=True)
    return forward(op, single_level(op, input, spatial_scale), boxes, bins, layout, out)


@operation("grad_output", "input", "boxes")
def ps_roi_align_backward(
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
    """The gradient of `ps_roi_align`'s input, with arguments as in `roi_align_backward`.

    Examples
    --------
    >>> import numpy as np, cuvision
    >>> maps, grad = np.zeros((1, 2, 1, 2)), np.array([[[[3.0, 5]]]])
    >>> cuvision.ps_roi_align_backward(grad, maps, [[0, 0, 0, 2, 1]], (1, 2))[0, :, 0]
    array([[3., 0.],
           [0., 5.]])
    """
    op = "ps_roi_align_backward"
    bins = check_bins(op, ALIGN, output_size, sampling_ratio, True, is_position_sensitive=True)
    inputs = single_level(op, input, spatial_scale)
    return backward(op, grad_output, inputs, boxes, bins, layout, deterministic)[0]

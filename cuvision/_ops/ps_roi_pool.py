"""Position-sensitive RoIPool."""

from collections.abc import Sequence

from cuvision._core.dtypes import Array
from cuvision._core.operation import operation
from cuvision._core.regions import MEAN, check_bins, single_level
from cuvision._ops.roi_family import backward, forward


@operation("input", "boxes", "out")
def ps_roi_pool(
    input: Array,
    boxes: Array | Sequence[Array],
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    *,
    layout: str | None = None,
    out: Array | None = None,
) -> Array:
    """Round each region to whole pixels, and average each bin over channels of its own.

    Parameters
    ----------
    input : [N, C * height * width, H, W] array
        With its channels as in `ps_roi_align`.
    boxes, output_size, spatial_scale, layout, out
        As in `roi_pool`, but a region stops short of its second corner. As in torchvision, it also
        stops short of the image's last row and column, which are never read.

    Returns
    -------
    [K, C, height, width] array

    Examples
    --------
    >>> import numpy as np, cuvision
    >>> maps = np.arange(4.0).reshape(1, 4, 1, 1) * np.ones((8, 8))
    >>> cuvision.ps_roi_pool(maps, [[0, 0, 0, 4, 4]], 2)[0, 0]
    array([[0., 1.],
           [2., 3.]])
    """
    op = "ps_roi_pool"
    bins = check_bins(op, MEAN, output_size, is_position_sensitive=True)
    return forward(op, single_level(op, input, spatial_scale), boxes, bins, layout, out)


@operation("grad_output", "input", "boxes")
def ps_roi_pool_backward(
    grad_output: Array,
    input: Array,
    boxes: Array | Sequence[Array],
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    *,
    layout: str | None = None,
    deterministic: bool = False,
) -> Array:
    """The gradient of `ps_roi_pool`'s input, with arguments as in `roi_align_backward`.

    Examples
    --------
    >>> import numpy as np, cuvision
    >>> maps, grad = np.zeros((1, 1, 2, 3)), np.ones((1, 1, 1, 1))
    >>> cuvision.ps_roi_pool_backward(grad, maps, [[0, 0, 0, 3, 2]], 1)[0, 0]
    array([[0.5, 0.5, 0. ],
           [0. , 0. , 0. ]])
    """
    op = "ps_roi_pool_backward"
    bins = check_bins(op, MEAN, output_size, is_position_sensitive=True)
    inputs = single_level(op, input, spatial_scale)
    return backward(op, grad_output, inputs, boxes, bins, layout, deterministic)[0]

"""RoIPool: the maxima of bins of whole pixels."""

from collections.abc import Sequence

from cuvision._core.dtypes import Array
from cuvision._core.operation import operation
from cuvision._core.regions import MAX, check_bins, single_level
from cuvision._ops.roi_family import backward, forward


@operation("input", "boxes", "out")
def roi_pool(
    input: Array,
    boxes: Array | Sequence[Array],
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    *,
    layout: str | None = None,
    out: Array | None = None,
) -> Array:
    """Round each region to whole pixels, cut it into bins, and take each bin's maximum.

    Parameters
    ----------
    input : [N, C, H, W] array
        float16, bfloat16, float32 or float64.
    boxes, output_size, spatial_scale, layout
        As in `roi_align`. Corners round half away from zero, and both are inside the region.
    out : array, optional
        Where to write the result, with its shape and dtype and any strides. It is returned.

    Returns
    -------
    [K, C, height, width] array
        A bin that is wholly outside the image gives 0. NaN pixels are passed over, so a bin of
        nothing else gives minus infinity.

    Examples
    --------
    >>> import numpy as np, cuvision
    >>> image = np.arange(16, dtype=np.float32).reshape(1, 1, 4, 4)
    >>> cuvision.roi_pool(image, [[0, 0, 0, 3, 3]], 2)[0, 0]
    array([[ 5.,  7.],
           [13., 15.]], dtype=float32)
    """
    op = "roi_pool"
    bins = check_bins(op, MAX, output_size)
    return forward(op, single_level(op, input, spatial_scale), boxes, bins, layout, out)


@operation("grad_output", "input", "boxes")
def roi_pool_backward(
    grad_output: Array,
    input: Array,
    boxes: Array | Sequence[Array],
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    *,
    layout: str | None = None,
    deterministic: bool = False,
) -> Array:
    """The gradient of `roi_pool`'s input, with arguments and a result as in `roi_align_backward`.

    The maxima are found again in `input`. Of equal ones, the first in reading order gets it all.

    Examples
    --------
    >>> import numpy as np, cuvision
    >>> image, grad = np.array([[[[1.0, 7, 7]]]]), np.ones((1, 1, 1, 1))
    >>> cuvision.roi_pool_backward(grad, image, [[0, 0, 0, 2, 0]], 1)[0, 0]
    array([[0., 1., 0.]])
    """
    op = "roi_pool_backward"
    bins = check_bins(op, MAX, output_size)
    inputs = single_level(op, input, spatial_scale)
    return backward(op, grad_output, inputs, boxes, bins, layout, deterministic)[0]

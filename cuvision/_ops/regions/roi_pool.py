"""RoIPool: the maxima of bins of whole pixels."""

from collections.abc import Iterator, Sequence
from typing import Any

from cuvision._core.backward import backward_of
from cuvision._core.dispatch.entries import samples_of, shape_function
from cuvision._core.dispatch.samples import Arguments, SampleData, arguments
from cuvision._ops.regions.params import BIN_MAX, check_bins, single_level
from cuvision._ops.regions.shared import (
    RegionCall,
    backward,
    check_call,
    forward,
    region_op,
    sample_boxes,
)
from cuvision.typing import Array, ArrayLike, Layout


@region_op(reads_images=True)
def roi_pool(
    input: ArrayLike,
    boxes: ArrayLike | Sequence[ArrayLike],
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    *,
    layout: Layout | None = None,
    out: ArrayLike | None = None,
) -> Array:
    """Round each region to whole pixels, cut it into bins, and take each bin's maximum.

    Parameters
    ----------
    input : [N, C, H, W] array
        float16, bfloat16, float32 or float64.
    boxes, output_size, spatial_scale, layout
        As in `roi_align`. Corners round half away from zero, and the region includes both corners.
    out : array, optional
        Where to write the result, with its shape and dtype and any strides. It is returned.

    Returns
    -------
    [K, C, height, width] array
        A bin that is wholly outside the image gives 0. NaN pixels are ignored, so a bin of only
        NaN gives minus infinity.

    Examples
    --------
    >>> import numpy as np, cuvision
    >>> image = np.arange(16, dtype=np.float32).reshape(1, 1, 4, 4)
    >>> cuvision.roi_pool(image, [[0, 0, 0, 3, 3]], 2)[0, 0]
    array([[ 5.,  7.],
           [13., 15.]], dtype=float32)
    """
    op = "roi_pool"
    call = _check(op, input, boxes, output_size, spatial_scale, layout)
    return forward(op, call, out)


@backward_of(roi_pool)
def roi_pool_backward(
    grad_output: ArrayLike,
    input: ArrayLike,
    boxes: ArrayLike | Sequence[ArrayLike],
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    *,
    layout: Layout | None = None,
    deterministic: bool = False,
) -> Array:
    """The gradient of `roi_pool`'s input, with arguments and a result as in `roi_align_backward`.

    The maxima are found again in `input`. In a tie, the first in row-major order gets the whole
    gradient.

    Examples
    --------
    >>> import numpy as np, cuvision
    >>> image, grad = np.array([[[[1.0, 7, 7]]]]), np.ones((1, 1, 1, 1))
    >>> cuvision.roi_pool_backward(grad, image, [[0, 0, 0, 2, 0]], 1)[0, 0]
    array([[0., 1., 0.]])
    """
    op = "roi_pool_backward"
    bins = check_bins(op, BIN_MAX, output_size)
    inputs = single_level(op, input, spatial_scale)
    return backward(op, grad_output, inputs, boxes, bins, layout, deterministic)[0]


@shape_function(roi_pool)
def _check(
    op: str, input: Any, boxes: Any, output_size: Any, spatial_scale: Any, layout: Any
) -> RegionCall:
    bins = check_bins(op, BIN_MAX, output_size)
    inputs = single_level(op, input, spatial_scale)
    return check_call(op, inputs, boxes, bins, layout)


@samples_of(roi_pool)
def _samples(data: SampleData) -> Iterator[Arguments]:
    yield arguments(data.images(), sample_boxes(data), 4, layout=data.layout)

"""Position-sensitive RoIPool."""

from collections.abc import Iterator, Sequence
from typing import Any

from cuvision._core.backward import backward_of
from cuvision._core.dispatch.entries import samples_of, shape_function
from cuvision._core.dispatch.samples import Arguments, SampleData, arguments
from cuvision._ops.regions.params import BIN_MEAN, check_bins, single_level
from cuvision._ops.regions.shared import (
    RegionCall,
    backward,
    check_call,
    forward,
    region_op,
    sample_boxes,
)
from cuvision.typing import Array, ArrayLike, Layout


@region_op()
def ps_roi_pool(
    input: ArrayLike,
    boxes: ArrayLike | Sequence[ArrayLike],
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    *,
    layout: Layout | None = None,
    out: ArrayLike | None = None,
) -> Array:
    """Round each region to whole pixels, and average each bin over channels of its own.

    Parameters
    ----------
    input : [N, C * height * width, H, W] array
        With its channels as in `ps_roi_align`.
    boxes, output_size, spatial_scale, layout, out
        As in `roi_pool`, but a region excludes row y2 and column x2. As in torchvision, the image's
        last row and column are never read.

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
    call = _check(op, input, boxes, output_size, spatial_scale, layout)
    return forward(op, call, out)


@backward_of(ps_roi_pool)
def ps_roi_pool_backward(
    grad_output: ArrayLike,
    input: ArrayLike,
    boxes: ArrayLike | Sequence[ArrayLike],
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    *,
    layout: Layout | None = None,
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
    bins = check_bins(op, BIN_MEAN, output_size, is_position_sensitive=True)
    inputs = single_level(op, input, spatial_scale)
    return backward(op, grad_output, inputs, boxes, bins, layout, deterministic)[0]


@shape_function(ps_roi_pool)
def _check(
    op: str, input: Any, boxes: Any, output_size: Any, spatial_scale: Any, layout: Any
) -> RegionCall:
    bins = check_bins(op, BIN_MEAN, output_size, is_position_sensitive=True)
    inputs = single_level(op, input, spatial_scale)
    return check_call(op, inputs, boxes, bins, layout)


@samples_of(ps_roi_pool)
def _samples(data: SampleData) -> Iterator[Arguments]:
    yield arguments(data.images(80), sample_boxes(data), 2, layout=data.layout)

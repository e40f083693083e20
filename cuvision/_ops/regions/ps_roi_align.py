"""Position-sensitive RoIAlign."""

from collections.abc import Iterator, Sequence
from typing import Any

from cuvision._core.backward import backward_of
from cuvision._core.dispatch.entries import samples_of, shape_function
from cuvision._core.dispatch.samples import Arguments, SampleData, arguments
from cuvision._ops.regions.params import BIN_ALIGN, check_bins, single_level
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
def ps_roi_align(
    input: ArrayLike,
    boxes: ArrayLike | Sequence[ArrayLike],
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    *,
    layout: Layout | None = None,
    out: ArrayLike | None = None,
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
    call = _check(op, input, boxes, output_size, spatial_scale, sampling_ratio, layout)
    return forward(op, call, out)


@backward_of(ps_roi_align)
def ps_roi_align_backward(
    grad_output: ArrayLike,
    input: ArrayLike,
    boxes: ArrayLike | Sequence[ArrayLike],
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    *,
    layout: Layout | None = None,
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
    bins = check_bins(op, BIN_ALIGN, output_size, sampling_ratio, True, is_position_sensitive=True)
    inputs = single_level(op, input, spatial_scale)
    return backward(op, grad_output, inputs, boxes, bins, layout, deterministic)[0]


@shape_function(ps_roi_align)
def _check(
    op: str,
    input: Any,
    boxes: Any,
    output_size: Any,
    spatial_scale: Any,
    sampling_ratio: Any,
    layout: Any,
) -> RegionCall:
    bins = check_bins(op, BIN_ALIGN, output_size, sampling_ratio, True, is_position_sensitive=True)
    inputs = single_level(op, input, spatial_scale)
    return check_call(op, inputs, boxes, bins, layout)


@samples_of(ps_roi_align)
def _samples(data: SampleData) -> Iterator[Arguments]:
    yield arguments(data.images(80), sample_boxes(data), 2, layout=data.layout)

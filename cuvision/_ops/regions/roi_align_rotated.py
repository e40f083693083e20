"""RoIAlign of rotated regions."""

from collections.abc import Iterator, Sequence
from typing import Any

from cuvision._core.backward import backward_of
from cuvision._core.dispatch.entries import samples_of, shape_function
from cuvision._core.dispatch.samples import Arguments, SampleData, arguments
from cuvision._ops.regions.params import BIN_ROTATED, check_bins, single_level
from cuvision._ops.regions.shared import (
    RegionCall,
    backward,
    check_call,
    forward,
    region_op,
    sample_boxes,
)
from cuvision.typing import Array, ArrayLike, DTypeLike, Layout


@region_op(width=5, takes_integers=True)
def roi_align_rotated(
    input: ArrayLike,
    boxes: ArrayLike | Sequence[ArrayLike],
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    *,
    layout: Layout | None = None,
    out_layout: Layout | None = None,
    dtype: DTypeLike | None = None,
    out: ArrayLike | None = None,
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
    call = _check(
        op, input, boxes, output_size, spatial_scale, sampling_ratio, layout, out_layout, dtype
    )
    return forward(op, call, out)


@backward_of(roi_align_rotated)
def roi_align_rotated_backward(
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
    bins = check_bins(op, BIN_ROTATED, output_size, sampling_ratio, True)
    inputs = single_level(op, input, spatial_scale)
    return backward(op, grad_output, inputs, boxes, bins, layout, deterministic)[0]


@shape_function(roi_align_rotated)
def _check(
    op: str, input: Any, boxes: Any, output_size: Any, spatial_scale: Any,
    sampling_ratio: Any, layout: Any, out_layout: Any, dtype: Any,
) -> RegionCall:  # fmt: skip
    bins = check_bins(op, BIN_ROTATED, output_size, sampling_ratio, True)
    inputs = single_level(op, input, spatial_scale)
    return check_call(op, inputs, boxes, bins, layout, dtype, out_layout)


@samples_of(roi_align_rotated)
def _samples(data: SampleData) -> Iterator[Arguments]:
    images, boxes = data.images(), sample_boxes(data, is_rotated=True)
    yield arguments(images, boxes, 4, layout=data.layout)
    # One region reads so little of its image that the CPU does not transpose it to channels-last.
    yield arguments(images, boxes[:, :1], 1, layout=data.layout)

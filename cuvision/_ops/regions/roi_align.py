"""RoIAlign: regions of an image, resampled to one size."""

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
from cuvision.typing import Array, ArrayLike, DTypeLike, Layout


@region_op(takes_integers=True)
def roi_align(
    input: ArrayLike,
    boxes: ArrayLike | Sequence[ArrayLike],
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
    *,
    layout: Layout | None = None,
    out_layout: Layout | None = None,
    dtype: DTypeLike | None = None,
    out: ArrayLike | None = None,
) -> Array:
    """Cut each region into bins, and average bilinear samples over each bin.

    Parameters
    ----------
    input : [N, C, H, W] array
        float16, bfloat16, float32, float64, uint8 or uint16, with any strides.
    boxes : [K, 5] array, [N, L, 4] array, or one [L, 4] array per image
        Corners (x1, y1, x2, y2), of any real dtype. In the first form each row starts with its
        image's index, and -1 marks a padding region, which gives zeros.
    output_size : int or (height, width)
        The number of bins.
    spatial_scale : float
        Pixels of `input` per unit of `boxes`: 1/8 for a feature map of stride 8.
    sampling_ratio : int
        Samples along each axis of a bin, at most 1024. With zero or less, the number is the bin's
        length in pixels, rounded up.
    aligned : bool
        If True, pixel i spans [i, i + 1], so a crop lines up with its box. If False, pixel i is
        centred on i and regions are at least a pixel wide, as the first Mask R-CNN models expect.
    layout : {"NCHW", "NHWC"}, optional
        The axes of `input`, and of the result unless `out_layout` is given.
    out_layout : {"NCHW", "NHWC"}, optional
    dtype : optional
        The result's dtype: any of the six that `input` may have. Integers are rounded half to
        even and saturate, and NaN becomes 0.
    out : array, optional
        Where to write the result, with its shape and any strides. It sets `dtype`, and is returned.

    Returns
    -------
    [K, C, height, width] array
        By default of `input`'s dtype, with the regions in the order given.

    Notes
    -----
    A sample up to one pixel beyond the outermost pixel centres takes the edge's value; one further
    out counts as zero and costs no time. A region with a NaN or infinite corner gives NaN. An image
    index out of range raises on the CPU, and gives NaN on a GPU, where the call never syncs.

    Examples
    --------
    >>> import numpy as np, cuvision
    >>> image = np.arange(16, dtype=np.float32).reshape(1, 1, 4, 4)
    >>> cuvision.roi_align(image, [[0, 0, 0, 4, 4]], 2, aligned=True)[0, 0]
    array([[ 2.5,  4.5],
           [10.5, 12.5]], dtype=float32)
    """
    op = "roi_align"
    call = _check(
        op,
        input,
        boxes,
        output_size,
        spatial_scale,
        sampling_ratio,
        aligned,
        layout,
        out_layout,
        dtype,
    )
    return forward(op, call, out)


@backward_of(roi_align)
def roi_align_backward(
    grad_output: ArrayLike,
    input: ArrayLike,
    boxes: ArrayLike | Sequence[ArrayLike],
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
    *,
    layout: Layout | None = None,
    deterministic: bool = False,
) -> Array:
    """The gradient of `roi_align`'s input. Boxes get none.

    Parameters
    ----------
    grad_output : array
        The gradient of the result, with its shape, in any real dtype.
    input, boxes, output_size, spatial_scale, sampling_ratio, aligned, layout
        As they were given to `roi_align`. `input` must be of floats, and its values are not read.
    deterministic : bool
        If True, a GPU gives the same bits on every run, more slowly. The CPU is always
        deterministic.

    Returns
    -------
    array
        With `input`'s shape and dtype. Half gradients are summed in float32 and rounded once.
        Padding regions add nothing, nor do those with a bad image index or a non-finite corner.

    Examples
    --------
    >>> import numpy as np, cuvision
    >>> image, grad = np.zeros((1, 1, 2, 3)), np.ones((1, 1, 1, 1))
    >>> cuvision.roi_align_backward(grad, image, [[0, 0, 0, 2, 2]], 1, aligned=True)[0, 0]
    array([[0.25, 0.25, 0.  ],
           [0.25, 0.25, 0.  ]])
    """
    op = "roi_align_backward"
    bins = check_bins(op, BIN_ALIGN, output_size, sampling_ratio, aligned)
    inputs = single_level(op, input, spatial_scale)
    return backward(op, grad_output, inputs, boxes, bins, layout, deterministic)[0]


@shape_function(roi_align)
def _check(
    op: str, input: Any, boxes: Any, output_size: Any, spatial_scale: Any,
    sampling_ratio: Any, aligned: Any, layout: Any, out_layout: Any, dtype: Any,
) -> RegionCall:  # fmt: skip
    bins = check_bins(op, BIN_ALIGN, output_size, sampling_ratio, aligned)
    inputs = single_level(op, input, spatial_scale)
    return check_call(op, inputs, boxes, bins, layout, dtype, out_layout)


@samples_of(roi_align)
def _samples(data: SampleData) -> Iterator[Arguments]:
    images, boxes = data.images(), sample_boxes(data)
    yield arguments(images, boxes, 4, layout=data.layout)
    # One region reads so little of its image that the CPU does not transpose it to channels-last.
    yield arguments(images, boxes[:, :1], 1, layout=data.layout)

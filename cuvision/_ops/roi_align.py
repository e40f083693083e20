"""RoIAlign: regions of an image, resampled to one size."""

from collections.abc import Sequence
from typing import Any

from cuvision._core.dtypes import Array
from cuvision._core.operation import operation
from cuvision._core.regions import ALIGN, check_bins, single_level
from cuvision._ops.roi_family import backward, forward


@operation("input", "boxes", "out")
def roi_align(
    input: Array,
    boxes: Array | Sequence[Array],
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
    *,
    layout: str | None = None,
    out_layout: str | None = None,
    dtype: Any = None,
    out: Array | None = None,
) -> Array:
    """Cut each region into bins, and average bilinear samples over each bin.

    Parameters
    ----------
    input : [N, C, H, W] array
        float16, bfloat16, float32, float64 or uint8, with any strides.
    boxes : [K, 5] array, [N, L, 4] array, or one [L, 4] array per image
        Corners (x1, y1, x2, y2), of any real dtype. In the first form each row starts with its
        image's index, and -1 marks a padding region, which gives zeros.
    output_size : int or (height, width)
        The number of bins.
    spatial_scale : float
        Pixels of `input` per unit of `boxes`: 1/8 for a feature map of stride 8.
    sampling_ratio : int
        Samples along each axis of a bin, at most 1024. Zero or less takes as many as the bin
        is pixels long, rounded up.
    aligned : bool
        True has pixel i span [i, i + 1], so a crop lines up with its box. False has it centred
        on i and makes regions at least a pixel wide, as the first Mask R-CNN models expect.
    layout : {"NCHW", "NHWC"}, optional
        The axes of `input`, and of the result unless `out_layout` is given.
    out_layout : {"NCHW", "NHWC"}, optional
    dtype : optional
        The result's, from the same five. uint8 is rounded half to even and saturates, and NaN
        becomes 0.
    out : array, optional
        Where to write the result, with its shape and any strides. It sets `dtype`, and is returned.

    Returns
    -------
    [K, C, height, width] array
        By default of `input`'s dtype, with the regions in the order given.

    Notes
    -----
    A sample up to a pixel beyond the outermost centres takes the edge's value; one further out
    counts as zero and costs no time. A region with a NaN or infinite corner gives NaN. An image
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
    bins = check_bins(op, ALIGN, output_size, sampling_ratio, aligned)
    return forward(
        op, single_level(op, input, spatial_scale), boxes, bins, layout, out, dtype, out_layout
    )


@operation("grad_output", "input", "boxes")
def roi_align_backward(
    grad_output: Array,
    input: Array,
    boxes: Array | Sequence[Array],
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
    *,
    layout: str | None = None,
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
        True gives the same bits on every run on a GPU, more slowly. The CPU always does.

    Returns
    -------
    array
        With `input`'s shape and dtype. Half gradients are summed in float32 and rounded once.
        Regions that give zeros or NaN for want of an image or of finite corners add nothing.

    Examples
    --------
    >>> import numpy as np, cuvision
    >>> image, grad = np.zeros((1, 1, 2, 3)), np.ones((1, 1, 1, 1))
    >>> cuvision.roi_align_backward(grad, image, [[0, 0, 0, 2, 2]], 1, aligned=True)[0, 0]
    array([[0.25, 0.25, 0.  ],
           [0.25, 0.25, 0.  ]])
    """
    op = "roi_align_backward"
    bins = check_bins(op, ALIGN, output_size, sampling_ratio, aligned)
    inputs = single_level(op, input, spatial_scale)
    return backward(op, grad_output, inputs, boxes, bins, layout, deterministic)[0]

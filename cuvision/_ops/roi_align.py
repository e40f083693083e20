"""RoIAlign: regions of an image, resampled to one size."""

from collections.abc import Sequence

from cuvision._core.arrays import backend_for
from cuvision._core.dtypes import Array
from cuvision._core.images import with_pixels
from cuvision._core.interchange import to_framework
from cuvision._core.regions import check_bins, take_regions


def roi_align(
    input: Array,
    boxes: Array | Sequence[Array],
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
    *,
    layout: str = "NCHW",
) -> Array:
    """Cut each region into bins, and average bilinear samples over each bin.

    Parameters
    ----------
    input : [N, C, H, W] array
        float16, bfloat16, float32 or float64, with any strides.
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
    layout : {"NCHW", "NHWC"}
        The axes of `input` and of the result.

    Returns
    -------
    [K, C, height, width] array
        Of `input`'s dtype, with the regions in the order given.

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
    bins = check_bins("roi_align", output_size, spatial_scale, sampling_ratio, aligned)
    images, regions, channels_last = take_regions("roi_align", input, boxes, layout)
    result = backend_for(images, "roi_align")(with_pixels(images), regions, bins, channels_last)
    return to_framework(result, input)

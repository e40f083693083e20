"""Sampling images at the coordinates in a grid."""

from cuvision._core.arrays import backend_for, take_arrays
from cuvision._core.checks import check_choice, check_flag
from cuvision._core.dtypes import Array
from cuvision._core.images import check_images, with_pixels
from cuvision._core.interchange import to_framework
from cuvision._core.sampling import MODES, PADDINGS, ZEROS, Sampling


def grid_sample(
    input: Array,
    grid: Array,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
    *,
    layout: str = "NCHW",
) -> Array:
    """Interpolate each image at the locations that its grid names.

    Parameters
    ----------
    input : [N, C, H, W] array
        float16, bfloat16, float32 or float64, with any strides.
    grid : [N, height, width, 2] array
        Locations (x, y) of any real dtype, from (-1, -1) at the top left to (1, 1) at the
        bottom right. They are computed in float32, or in float64 for float64 `input`.
    mode : {"bilinear", "nearest", "bicubic"}
        "nearest" rounds half to even. "bicubic" has A = -0.75, and can overshoot.
    padding_mode : {"zeros", "border", "reflection"}
        What lies outside the image: zeros, its nearest edge, or its mirror image.
    align_corners : bool, optional
        True puts -1 and 1 on the centres of the outermost pixels. False, the default, puts them
        on those pixels' outer edges.
    layout : {"NCHW", "NHWC"}
        The axes of `input` and of the result.

    Returns
    -------
    [N, C, height, width] array
        Of `input`'s dtype.

    Notes
    -----
    A NaN coordinate gives NaN. An infinite one is outside: it gives 0 under "zeros", the edge
    under "border" and NaN under "reflection". On a GPU the call never syncs with the host.

    Examples
    --------
    >>> import numpy as np, cuvision
    >>> image = np.array([[[[0, 10], [20, 30]]]], np.float32)
    >>> cuvision.grid_sample(image, [[[[-1, -1], [0, 0], [1, 0]]]], align_corners=True)
    array([[[[ 0., 15., 20.]]]], dtype=float32)
    """
    op = "grid_sample"
    sampling = Sampling(
        check_choice(op, "mode", mode, MODES),
        check_choice(op, "padding_mode", padding_mode, PADDINGS),
        align_corners is not None and check_flag(op, "align_corners", align_corners),
    )
    images, grid = take_arrays(op, input=input, grid=grid)
    images, channels_last = check_images(op, images, layout)
    batch = len(images)
    if grid.ndim != 4 or grid.shape[0] != batch or grid.shape[3] != 2:
        raise ValueError(
            f"{op}: grid must be [{batch}, height, width, 2] for a batch of {batch}, "
            f"got {grid.shape}{_grid_remedy(grid.shape)}"
        )
    if sampling.padding != ZEROS and grid.size and 0 in images.shape[2:]:
        raise ValueError(
            f"{op}: input must have pixels for padding_mode={padding_mode!r}, "
            f"got a height and width of {images.shape[2:]}"
        )
    result = backend_for(images, op)(with_pixels(images), grid, sampling, channels_last)
    return to_framework(result, input)


def _grid_remedy(shape: tuple[int, ...]) -> str:
    if len(shape) == 3 and shape[2] == 2:
        return "; for one image pass grid[None]"
    if len(shape) == 4 and shape[3] == 2:
        return "; to share one grid among the images, use broadcast_to"
    if len(shape) == 4 and shape[1] == 2:
        return "; move (x, y) to the last axis with grid.transpose(0, 2, 3, 1)"
    return ""

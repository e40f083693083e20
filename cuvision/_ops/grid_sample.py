"""Sampling images and volumes at the coordinates in a grid."""

from collections.abc import Sequence
from typing import Any

from cuvision._core.arrays import take_arrays
from cuvision._core.backward import check_grad_output, check_wrt, gradient_dtype
from cuvision._core.batches import in_rows
from cuvision._core.checks import check_flag
from cuvision._core.devices import backend_for, converted, full_beside, readable_beside
from cuvision._core.dtypes import UINT8, Array, compute_dtype
from cuvision._core.gradients import GridSampleGradients
from cuvision._core.images import as_planes, check_images, result_shape, shape_of
from cuvision._core.operation import operation
from cuvision._core.sampling import NEAREST, Sampling, check_sampling
from cuvision._core.tones import take_tones
from cuvision._ops.resampling import check_pixels, resample, take_result

_DIFFERENTIABLE = ("input", "grid")


@operation("input", "grid", "fill", "out", values=("fill",))
def grid_sample(
    input: Array,
    grid: Array,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
    *,
    normalized: bool = True,
    fill: float | Array = 0,
    layout: str | None = None,
    out_layout: str | None = None,
    dtype: Any = None,
    out: Array | None = None,
) -> Array:
    """Interpolate each image, or volume, at the locations that its grid names.

    Parameters
    ----------
    input : [N, C, H, W] or [N, C, D, H, W] array
        float16, bfloat16, float32, float64 or uint8, with any strides.
    grid : [N, height, width, 2] or [N, depth, height, width, 3] array
        Locations (x, y) or (x, y, z), of any real dtype; x runs along W. A batch of 1 serves
        every image. They are computed in float32, or in float64 for float64 `input`.
    mode : {"bilinear", "nearest", "bicubic"}
        The same names serve volumes. "nearest" rounds half to even. "bicubic" has A = -0.75, and
        can overshoot.
    padding_mode : {"zeros", "border", "reflection"}
        What lies outside the image: `fill`, its nearest edge, or its mirror image.
    align_corners : bool, optional
        True puts -1 and 1 on the centres of the outermost pixels. False, the default, puts them
        on those pixels' outer edges. It cannot be given with pixel coordinates.
    normalized : bool
        True has coordinates run from -1 to 1 across the image. False has them in pixels, with
        centres on integers as in OpenCV and SciPy, and reflects about the image's outer edge.
    fill : number, or one for each channel
        The outside under "zeros". It may be on the host beside GPU data, and may be NaN.
    layout : {"NCHW", "NHWC"}, optional
        The axes of `input`, and of the result unless `out_layout` is given. Volumes may also
        spell these "NCDHW" and "NDHWC". None means "NCHW", but raises for integers that are shaped
        like frames: with a last axis of at most 4, after two of more than 16.
    out_layout : str, optional
    dtype : optional
        The result's, from the same five. uint8 is rounded half to even and saturates, and NaN
        becomes 0.
    out : array, optional
        Where to write the result, with its shape and any strides. It sets `dtype`, and is returned.

    Returns
    -------
    [N, C, height, width] or [N, C, depth, height, width] array
        By default of `input`'s dtype.

    Notes
    -----
    A NaN coordinate gives NaN. An infinite one is outside: it gives `fill` under "zeros", the edge
    under "border" and NaN under "reflection". On a GPU the call never syncs with the host.

    Examples
    --------
    >>> import numpy as np, cuvision
    >>> image = np.array([[[[0, 10], [20, 30]]]], np.float32)
    >>> cuvision.grid_sample(image, [[[[-1, -1], [0, 0], [1, 0]]]], align_corners=True)
    array([[[[ 0., 15., 20.]]]], dtype=float32)
    >>> cuvision.grid_sample(image, [[[[1, 0], [0, 0.5], [5, 0]]]], normalized=False, fill=-1)
    array([[[[10., 10., -1.]]]], dtype=float32)
    """
    op = "grid_sample"
    sampling = check_sampling(op, mode, padding_mode, align_corners, normalized)
    images, grid = take_arrays(op, input=input, grid=grid)
    images, _, shape = _check_shapes(op, images, grid, layout, sampling)
    tones = take_tones(op, images, sampling, fill)
    result, planes = take_result(
        op, images, shape, layout, out_layout, dtype, out, tones, grid=grid
    )
    resample(op, images, in_rows(readable_beside(grid, images), 1), sampling, tones, planes)
    return result


@operation("grad_output", "input", "grid", "fill", values=("fill",))
def grid_sample_backward(
    grad_output: Array,
    input: Array,
    grid: Array,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
    *,
    normalized: bool = True,
    fill: float | Array = 0,
    layout: str | None = None,
    wrt: str | Sequence[str] = _DIFFERENTIABLE,
    deterministic: bool = False,
) -> GridSampleGradients:
    """The gradients of `grid_sample`'s input and grid.

    Parameters
    ----------
    grad_output : array
        The gradient of the result, with its shape in `layout`, in any real dtype.
    input, grid, mode, padding_mode, align_corners, normalized, fill, layout
        As they were given to `grid_sample`. uint8 `input` needs ``wrt="grid"``.
    wrt : "input", "grid", or a sequence of them
        The gradients to compute.
    deterministic : bool
        True gives the same bits on every run on a GPU, more slowly. The CPU always does, and so
        does the grid's gradient.

    Returns
    -------
    GridSampleGradients
        `input` and `grid`, each with its argument's shape and dtype; a grid of integers gets
        floats. A grid that serves every image gets the sum over them.

    Notes
    -----
    The grid's gradient is 0 for "nearest", out in the fill, and along an axis where padding has
    clamped the coordinate. At a pixel's centre, "bilinear" gives the slope towards the next pixel.
    A location whose coordinates give NaN adds nothing to the input's gradient, and but for
    "nearest" gets NaN itself.

    Examples
    --------
    >>> import numpy as np, cuvision
    >>> image, grid = np.array([[[[0.0, 10], [20, 30]]]]), np.array([[[[0.25, 0.5]]]])
    >>> grads = cuvision.grid_sample_backward(np.ones((1, 1, 1, 1)), image, grid, normalized=False)
    >>> grads.input[0, 0]
    array([[0.375, 0.125],
           [0.375, 0.125]])
    >>> grads.grid
    array([[[[10., 20.]]]])
    """
    op = "grid_sample_backward"
    sampling = check_sampling(op, mode, padding_mode, align_corners, normalized)
    wants_input, wants_grid = check_wrt(op, wrt, _DIFFERENTIABLE)
    deterministic = check_flag(op, "deterministic", deterministic)
    grads, images, grid = take_arrays(op, grad_output=grad_output, input=input, grid=grid)
    images, channels_last, shape = _check_shapes(op, images, grid, layout, sampling)
    if wants_input and images.dtype == UINT8:
        raise TypeError(
            f"{op}: input must be of floats to get a gradient, got uint8; "
            "pass wrt='grid', or convert it with astype"
        )
    tones = take_tones(op, images, sampling, fill)
    shape = result_shape(len(images), images.shape[1], shape[1:], channels_last)
    grads = check_grad_output(op, grads, shape, images.dtype)
    planes = in_rows(as_planes(grads, channels_last), 2)
    points = in_rows(readable_beside(grid, images), 1)
    has_work = planes.size and images.size

    of_input = of_grid = None
    if wants_input:
        if has_work:
            run = backend_for(images, "grid_sample_backward_input")
            of_input = run(planes, images, points, sampling, channels_last, deterministic)
        else:
            of_input = full_beside(images, shape_of(images, channels_last), images.dtype)
    if wants_grid:
        dtype = gradient_dtype(grid.dtype, compute_dtype(images.dtype))
        if has_work and sampling.taps != NEAREST:
            run = backend_for(images, "grid_sample_backward_grid")
            of_grid = run(planes, images, points, sampling, tones)
            of_grid = converted(of_grid.reshape(grid.shape), dtype)
        else:
            of_grid = full_beside(images, grid.shape, dtype)
    return GridSampleGradients(of_input, of_grid)


def _check_shapes(
    op: str, input: Array, grid: Array, layout: str | None, sampling: Sampling
) -> tuple[Array, bool, tuple[int, ...]]:
    """What `check_images` gives, and the shape of the locations, with the images' batch."""
    images, channels_last = check_images(op, input, layout, takes_uint8=True, takes_volumes=True)
    batch, dims = len(images), images.ndim - 2
    if grid.ndim != images.ndim or len(grid) not in (1, batch) or grid.shape[-1] != dims:
        size = "height, width" if dims == 2 else "depth, height, width"
        raise ValueError(
            f"{op}: grid must be [{batch}{' or 1' * (batch != 1)}, {size}, {dims}] for input of "
            f"shape {input.shape}, got {grid.shape}{_grid_remedy(grid.shape, batch, dims)}"
        )
    shape = batch, *grid.shape[1:-1]
    check_pixels(op, images, sampling, shape)
    return images, channels_last, shape


def _grid_remedy(shape: tuple[int, ...], batch: int, dims: int) -> str:
    if shape[-1:] == (dims,) and len(shape) == dims + 1:
        return "; for one grid pass grid[None]"
    if shape[-1:] == (dims,) and len(shape) <= dims:
        return f"; for a list of points pass grid.reshape({'1, ' * dims}-1, {dims})"
    if shape[-1:] == (dims,) and len(shape) == dims + 2 and batch == 1:
        return "; to sample one image with many grids, use broadcast_to on input"
    if len(shape) == dims + 2 and shape[1] == dims != shape[-1]:
        return f"; put the coordinates last with grid.transpose{(0, *range(2, dims + 2), 1)}"
    return ""

"""Sampling images and volumes at the coordinates in a grid."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, TypeAlias, get_args

from cuvision._core.arrays import take_arrays, take_named_arrays
from cuvision._core.backward import backward_of, check_grad_output, check_wrt, gradient_dtype
from cuvision._core.batch_views import flatten_depth
from cuvision._core.checks import check_flag
from cuvision._core.devices import as_readable, backend_for, converted, new_full
from cuvision._core.dispatch.entries import samples_of, shape_function
from cuvision._core.dispatch.operation import operation
from cuvision._core.dispatch.samples import SIDE, Arguments, SampleData, arguments
from cuvision._core.dispatch.specs import ArraySpec
from cuvision._core.dtypes import compute_dtype_for, is_float
from cuvision._core.gradients import GridSampleGradients
from cuvision._core.images import (
    as_nchw,
    check_batch,
    check_data,
    check_layout,
    result_shape,
    shape_of,
)
from cuvision._ops.sampling.labels import kernel_passes
from cuvision._ops.sampling.modes import MODES, NEAREST, Sampling, check_sampling
from cuvision._ops.sampling.pixel_transform import take_pixel_transform
from cuvision._ops.sampling.shared import (
    Storing,
    check_pixels,
    check_storing,
    resample,
    take_result,
)
from cuvision.typing import Array, ArrayLike, DTypeLike, Interpolation, PaddingMode, VolumeLayout

_Differentiable: TypeAlias = Literal["input", "grid"]
_DIFFERENTIABLE = get_args(_Differentiable)


@operation(
    "input",
    "grid",
    "fill",
    "out",
    values=("fill",),
    differentiable=_DIFFERENTIABLE,
    takes_integers=True,
    batching=lambda arrays: "batch" if len(arrays["grid"]) == len(arrays["input"]) else "loop",
    unbatched=("fill",),
)
def grid_sample(
    input: ArrayLike,
    grid: ArrayLike,
    mode: Interpolation = "bilinear",
    padding_mode: PaddingMode = "zeros",
    align_corners: bool | None = None,
    *,
    normalized: bool = True,
    fill: float | ArrayLike = 0,
    layout: VolumeLayout | None = None,
    out_layout: VolumeLayout | None = None,
    dtype: DTypeLike | None = None,
    out: ArrayLike | None = None,
) -> Array:
    """Interpolate each image, or volume, at the locations that its grid names.

    Parameters
    ----------
    input : [N, C, H, W] or [N, C, D, H, W] array
        float16, bfloat16, float32, float64, uint8 or uint16, with any strides. Under "nearest", a
        label map of bool or of any integers is copied exactly.
    grid : [N, height, width, 2] or [N, depth, height, width, 3] array
        Locations (x, y) or (x, y, z), of any real dtype; x runs along W. A grid with a batch of 1
        is used for every image. Coordinates are computed in float32, or in float64 for float64
        `input`.
    mode : {"bilinear", "nearest", "bicubic"}
        Volumes use the same names. "nearest" rounds half to even. "bicubic" has A = -0.75, and
        can overshoot.
    padding_mode : {"zeros", "border", "reflection"}
        What lies outside the image: `fill`, its nearest edge, or its mirror image.
    align_corners : bool, optional
        True puts -1 and 1 on the centres of the outermost pixels. False, the default, puts them
        on those pixels' outer edges. It cannot be given with pixel coordinates.
    normalized : bool
        If True, coordinates run from -1 to 1 across the image. If False, they are in pixels, with
        pixel centres on integers as in OpenCV and SciPy, and "reflection" mirrors about the image's
        outer edge.
    fill : number, or one for each channel
        The value outside the image under "zeros". It may be NaN, and may be on the host when
        `input` is on a GPU.
    layout : {"NCHW", "NHWC"}, optional
        The axes of `input`, and of the result unless `out_layout` is given. Volumes may also
        spell these "NCDHW" and "NDHWC". None means "NCHW", but raises for integer input that looks
        like channels-last frames: a last axis of at most 4, after two axes of more than 16.
    out_layout : str, optional
    dtype : optional
        The result's dtype: a float type, uint8 or uint16. Integers are rounded half to even and
        saturate, and NaN becomes 0.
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
    spec, channels_last, images, grid, sampling, storing = _check(
        op, input, grid, mode, padding_mode, align_corners, normalized, fill, layout, out_layout,
        dtype,
    )  # fmt: skip
    result = take_result(op, spec, storing, out, input=images, grid=grid)
    if result.size:
        planes = as_nchw(result, channels_last)
        for (pixels,), transform, target in kernel_passes([images], storing.transform, planes):
            points = flatten_depth(as_readable(grid, pixels), 1)
            resample(op, pixels, points, sampling, transform, target)
    return result


@backward_of(grid_sample, GridSampleGradients)
def grid_sample_backward(
    grad_output: ArrayLike,
    input: ArrayLike,
    grid: ArrayLike,
    mode: Interpolation = "bilinear",
    padding_mode: PaddingMode = "zeros",
    align_corners: bool | None = None,
    *,
    normalized: bool = True,
    fill: float | ArrayLike = 0,
    layout: VolumeLayout | None = None,
    wrt: _Differentiable | Sequence[_Differentiable] = _DIFFERENTIABLE,
    deterministic: bool = False,
) -> GridSampleGradients:
    """The gradients of `grid_sample`'s input and grid.

    Parameters
    ----------
    grad_output : array
        The gradient of the result, with its shape in `layout`, in any real dtype.
    input, grid, mode, padding_mode, align_corners, normalized, fill, layout
        As they were given to `grid_sample`. Integer `input` needs ``wrt="grid"``.
    wrt : "input", "grid", or a sequence of them
        The gradients to compute.
    deterministic : bool
        If True, a GPU gives the same bits on every run, more slowly. The CPU is always
        deterministic, and so is the grid's gradient.

    Returns
    -------
    GridSampleGradients
        `input` and `grid`, each with its argument's shape and dtype; a grid of integers gets
        floats. A grid that serves every image gets the sum over them.

    Notes
    -----
    The grid's gradient is 0 in three cases: for "nearest", at a location that samples only the
    fill, and along an axis where padding has clamped the coordinate. At a pixel's centre,
    "bilinear" gives the slope towards the next pixel. A location whose coordinates give NaN adds
    nothing to the input's gradient, and its own gradient is NaN, except for "nearest".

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
    check_data(op, "input", images, takes_integers=True)
    if wants_input and not is_float(images.dtype):
        raise TypeError(
            f"{op}: input must be of floats to get a gradient, got {images.dtype}; "
            "pass wrt='grid', or convert it with astype"
        )
    compute_dtype = compute_dtype_for(images.dtype)
    transform = take_pixel_transform(op, images, compute_dtype, fill).under(sampling.padding)
    shape = result_shape(len(images), images.shape[1], shape[1:], channels_last)
    grads = check_grad_output(op, grads, shape, images.dtype)
    planes = flatten_depth(as_nchw(grads, channels_last), 2)
    points = flatten_depth(as_readable(grid, images), 1)
    has_work = planes.size and images.size

    grad_input = grad_grid = None
    if wants_input:
        if has_work:
            run = backend_for(images, "sampling.grid_sample").grid_sample_backward_input
            grad_input = run(planes, images, points, sampling, channels_last, deterministic)
        else:
            grad_input = new_full(images, shape_of(images, channels_last), images.dtype)
    if wants_grid:
        dtype = gradient_dtype(grid.dtype, compute_dtype)
        if has_work and sampling.taps != NEAREST:
            run = backend_for(images, "sampling.grid_sample").grid_sample_backward_grid
            grad_grid = run(planes, images, points, sampling, transform)
            grad_grid = converted(grad_grid.reshape(grid.shape), dtype)
        else:
            grad_grid = new_full(images, grid.shape, dtype)
    return GridSampleGradients(grad_input, grad_grid)


@shape_function(grid_sample)
def _check(
    op: str, input: Any, grid: Any, mode: Any, padding_mode: Any, align_corners: Any,
    normalized: Any, fill: Any, layout: Any, out_layout: Any, dtype: Any,
) -> tuple[ArraySpec, bool, Array, Array, Sampling, Storing]:  # fmt: skip
    sampling = check_sampling(op, mode, padding_mode, align_corners, normalized)
    images, grid = take_named_arrays(op, {"input": input, "grid": grid}, may_be_bool={"input"})
    images, channels_last, (batch, *size) = _check_shapes(op, images, grid, layout, sampling)
    storing = check_storing(op, images, sampling.taps == NEAREST, dtype, fill)
    if out_layout is not None:
        channels_last = check_layout(op, "out_layout", out_layout, images.ndim)
    spec = ArraySpec(result_shape(batch, images.shape[1], (*size,), channels_last), storing.dtype)
    return spec, channels_last, images, grid, sampling, storing


def _check_shapes(
    op: str, input: Array, grid: Array, layout: str | None, sampling: Sampling
) -> tuple[Array, bool, tuple[int, ...]]:
    """The images as [N, C, ...], whether they are channels-last, and the locations' shape.

    That shape is [N, ...] even for a grid with a batch of 1.
    """
    images, channels_last = check_batch(op, input, layout, takes_volumes=True)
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


@samples_of(grid_sample)
def _samples(data: SampleData) -> Iterator[Arguments]:
    grid = data.coordinates(2, SIDE, SIDE, 2)
    for images in data.images(3), data.images():
        for mode in MODES:
            yield arguments(images, grid, mode, layout=data.layout)


@samples_of(grid_sample_backward)
def _backward_samples(data: SampleData) -> Iterator[Arguments]:
    grid = data.coordinates(2, SIDE, SIDE, 2)
    # The last images are large enough for the CPU to sum their gradient in several bands.
    for images in data.images(3), data.images(), data.images(side=72):
        yield arguments(images, grid, layout=data.layout)

"""Grids for `grid_sample`, from affine matrices."""

from collections.abc import Iterator, Sequence
from typing import Any

from cuvision._core.arrays import take_arrays
from cuvision._core.backward import backward_of, check_grad_output, gradient_dtype
from cuvision._core.batch_views import flatten_depth
from cuvision._core.checks import check_flag, check_integer, is_sequence
from cuvision._core.devices import backend_for, converted, new_full, new_result
from cuvision._core.dispatch.entries import samples_of, shape_function
from cuvision._core.dispatch.operation import operation
from cuvision._core.dispatch.samples import SIDE, Arguments, SampleData, arguments
from cuvision._core.dispatch.specs import ArraySpec
from cuvision._core.dtypes import compute_dtype_for
from cuvision._ops.sampling.modes import check_align_corners
from cuvision.typing import Array, ArrayLike


@operation("theta", differentiable=("theta",), shape_only=("theta",), batching="batch_and_size")
def affine_grid(theta: ArrayLike, size: Sequence[int], align_corners: bool | None = None) -> Array:
    """The grid with which `grid_sample` applies affine matrices, in normalised coordinates.

    Parameters
    ----------
    theta : [N, 2, 3] or [N, 3, 4] array
        Each matrix maps an output location (x, y, 1) or (x, y, z, 1) to a position in the input.
    size : (N, C, H, W) or (N, C, D, H, W)
        The shape of `grid_sample`'s result. C is not used.
    align_corners : bool, optional
        As it will be given to `grid_sample`. Either way, an axis of length 1 gets the coordinate 0.

    Returns
    -------
    [N, H, W, 2] or [N, D, H, W, 3] array
        float32, or float64 if `theta` is.

    Examples
    --------
    >>> import cuvision
    >>> cuvision.affine_grid([[[2, 0, 0], [0, 1, 3]]], (1, 1, 1, 2))
    array([[[[-1.,  3.],
             [ 1.,  3.]]]], dtype=float32)
    """
    spec, matrices, aligns = _check("affine_grid", theta, size, align_corners)
    grid = new_result(matrices, spec.shape, spec.dtype)
    if grid.size:
        launch = backend_for(grid, "sampling.affine_grid").affine_grid
        launch(converted(matrices, spec.dtype), spec.shape[1:-1], aligns, flatten_depth(grid, 1))
    return grid


@backward_of(affine_grid)
def affine_grid_backward(
    grad_output: ArrayLike,
    theta: ArrayLike,
    size: Sequence[int],
    align_corners: bool | None = None,
    *,
    deterministic: bool = False,
) -> Array:
    """The gradient of `affine_grid`'s matrices.

    Parameters
    ----------
    grad_output : array
        The gradient of the grid, with its shape, in any real dtype.
    theta, size, align_corners
        As they were given to `affine_grid`. The values of `theta` are not read.
    deterministic : bool
        Changes nothing: both backends always give the same bits on every run.

    Returns
    -------
    array
        With `theta`'s shape and dtype, or float32 if it holds integers.

    Examples
    --------
    >>> import numpy as np, cuvision
    >>> cuvision.affine_grid_backward([[[[1, 0], [3, 0]]]], np.zeros((1, 2, 3)), (1, 1, 1, 2))
    array([[[1., 0., 4.],
            [0., 0., 0.]]])
    """
    op = "affine_grid_backward"
    check_flag(op, "deterministic", deterministic)
    grads, matrices = take_arrays(op, grad_output=grad_output, theta=theta)
    grid, _, aligns = _check(op, matrices, size, align_corners)
    grads = check_grad_output(op, grads, grid.shape, grid.dtype)
    if grads.size:
        launch = backend_for(grads, "sampling.affine_grid").affine_grid_backward
        gradient = launch(flatten_depth(grads, 1), grid.shape[1:-1], aligns)
    else:
        gradient = new_full(grads, matrices.shape, grid.dtype)
    return converted(gradient, gradient_dtype(matrices.dtype, grid.dtype))


@shape_function(affine_grid)
def _check(op: str, theta: Any, size: Any, align_corners: Any) -> tuple[ArraySpec, Array, bool]:
    aligns = check_align_corners(op, align_corners)
    (theta,) = take_arrays(op, theta=theta)
    return ArraySpec(_grid_shape(op, theta, size), compute_dtype_for(theta.dtype)), theta, aligns


def _grid_shape(op: str, theta: Array, size: Any) -> tuple[int, ...]:
    if theta.shape[1:] not in ((2, 3), (3, 4)):
        remedy = "; for one matrix pass theta[None]" if theta.shape in ((2, 3), (3, 4)) else ""
        if theta.shape[1:] in ((3, 3), (4, 4)):
            remedy = "; drop the last row with theta[:, :-1]"
        raise ValueError(f"{op}: theta must be [N, 2, 3] or [N, 3, 4], got {theta.shape}{remedy}")
    batch, dims, _ = theta.shape
    if is_sequence(size) and len(size) == dims + 2:
        lengths = [check_integer(op, f"size[{i}]", n, 0, 2**31 - 1) for i, n in enumerate(size)]
        if lengths[0] == batch:
            return batch, *lengths[2:], dims
    raise (ValueError if is_sequence(size) else TypeError)(
        f"{op}: size must be ({batch}, C, {'D, ' * (dims == 3)}H, W) for theta of shape "
        f"{theta.shape}, got {size!r}"
    )


@samples_of(affine_grid)
def _samples(data: SampleData) -> Iterator[Arguments]:
    yield arguments(data.coordinates(2, 2, 3), (2, 1, SIDE, SIDE))

"""Grids for `grid_sample`, from affine matrices."""

from collections.abc import Sequence
from typing import Any

from cuvision._core.arrays import take_arrays
from cuvision._core.backward import check_grad_output, gradient_dtype
from cuvision._core.batches import in_rows
from cuvision._core.checks import check_flag, check_integer, is_sequence
from cuvision._core.devices import backend_for, converted, full_beside, new_result
from cuvision._core.dtypes import Array, compute_dtype
from cuvision._core.operation import operation
from cuvision._core.sampling import check_align_corners


@operation("theta")
def affine_grid(theta: Array, size: Sequence[int], align_corners: bool | None = None) -> Array:
    """The grid with which `grid_sample` applies affine matrices, in normalised coordinates.

    Parameters
    ----------
    theta : [N, 2, 3] or [N, 3, 4] array
        Each takes an output location (x, y, 1) or (x, y, z, 1) to where it samples the input.
    size : (N, C, H, W) or (N, C, D, H, W)
        Of the output. C is not used.
    align_corners : bool, optional
        As it will be given to `grid_sample`. An axis of length 1 is at 0 either way.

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
    op = "affine_grid"
    aligns = check_align_corners(op, align_corners)
    (theta,) = take_arrays(op, theta=theta)
    shape, real = _grid_shape(op, theta, size), compute_dtype(theta.dtype)
    grid = new_result(theta, shape, real)
    if grid.size:
        backend_for(theta, op)(converted(theta, real), shape[1:-1], aligns, in_rows(grid, 1))
    return grid


@operation("grad_output", "theta")
def affine_grid_backward(
    grad_output: Array,
    theta: Array,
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
    aligns = check_align_corners(op, align_corners)
    check_flag(op, "deterministic", deterministic)
    grads, theta = take_arrays(op, grad_output=grad_output, theta=theta)
    shape, real = _grid_shape(op, theta, size), compute_dtype(theta.dtype)
    grads = check_grad_output(op, grads, shape, real)
    if grads.size:
        gradient = backend_for(grads, op)(in_rows(grads, 1), shape[1:-1], aligns)
    else:
        gradient = full_beside(grads, theta.shape, real)
    return converted(gradient, gradient_dtype(theta.dtype, real))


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

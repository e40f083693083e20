"""Launches the two sums in ``affine_grid.cu``."""

from cuvision._core.devices import new_array
from cuvision._core.dtypes import Array
from cuvision._gpu.affine_grid import THREADS, blocks_to_an_image, walk_lattice
from cuvision._gpu.loader import load_kernel, type_name


def affine_grid_backward(grads: Array, size: tuple[int, ...], align_corners: bool) -> Array:
    """From [N, rows, columns, dims] `grads`."""
    batch, dims, blocks = len(grads), len(size), blocks_to_an_image(len(grads), size)
    partial = new_array(grads, (batch, blocks, dims, dims + 1), grads.dtype)
    walk_lattice("sum_locations", grads, size, align_corners, partial)
    if blocks == 1:
        return partial.reshape(batch, dims, dims + 1)
    gradient = new_array(grads, (batch, dims, dims + 1), grads.dtype)
    launch = load_kernel("affine_grid", "sum_blocks", REAL=type_name(grads.dtype), DIMS=dims)
    launch((batch,), (THREADS,), partial, blocks, gradient)
    return gradient

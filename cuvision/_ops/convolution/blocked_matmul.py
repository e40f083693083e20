"""Convolutions as matrix products, a block of the result at a time.

A block's columns (its im2col matrix) are [groups, pixels, taps * channels of a group]: each pixel's
window in one row, with the channels innermost. A backend builds the columns for BLAS to multiply.
"""

import math
from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from cuvision._core.devices import backend_for, new_array
from cuvision._core.dtypes import FLOAT16, Array, DType, compute_dtype_for
from cuvision._core.image_blocks import Block, blocks_of
from cuvision._core.images import as_nchw
from cuvision._core.staging import as_nhwc, channels_last, copy_images, staged_output
from cuvision._ops.convolution.params import Convolution

# The cap on a block's columns and products together. A block of one pixel may exceed it.
CPU_BUFFER_BYTES, GPU_BUFFER_BYTES = 64_000_000, 256_000_000
# On the CPU a block is sized for the last-level cache. But BLAS repacks the filters for each block,
# so a block also needs enough pixels to repay that.
_CACHED_BYTES, _ENOUGH_PIXELS = 12 << 20, 1024

# Gives a block's columns, as [groups, images, rows, columns, taps * channels of a group].
Unfold: TypeAlias = Callable[[Block], Array]


def product_dtype(convolution: Convolution, dtype: DType) -> DType:
    """The dtype in which BLAS multiplies, for a forward whose result has `dtype`.

    That is the compute type, except that float16 stays float16 on a GPU, where BLAS accumulates in
    float32. bfloat16 is widened, since not every BLAS takes it. float16 is widened too if there are
    several groups, since CuPy would copy a stack of matrices to widen it, or a single filter, since
    CuPy would sum a lone dot product in float16, without BLAS.
    """
    is_one_matrix = convolution.groups == 1 and len(convolution.weight) > 1
    is_on_gpu = type(convolution.images) is not np.ndarray
    return dtype if dtype == FLOAT16 and is_on_gpu and is_one_matrix else compute_dtype_for(dtype)


def pixels_per_block(like: Array, pixel_bytes: int) -> int:
    if type(like) is not np.ndarray:
        return GPU_BUFFER_BYTES // pixel_bytes
    return min(max(_CACHED_BYTES // pixel_bytes, _ENOUGH_PIXELS), CPU_BUFFER_BYTES // pixel_bytes)


def matmul(first: Array, second: Array, out: Array | None = None) -> Array:
    """``first @ second``, for matrices or stacks of them.

    A stack of one is passed as a matrix, since CuPy copies a transposed stack but not a transposed
    matrix.
    """
    if len(first) == len(second) == 1 and first.ndim == second.ndim == 3:
        return matmul(first[0], second[0], None if out is None else out[0])[None]
    if out is None:
        stack = max(first.shape[:-2], second.shape[:-2])
        out = new_array(first, (*stack, first.shape[-2], second.shape[-1]), first.dtype)
    backend_for(out, "convolution.matmul").matmul(first, second, out)
    return out


def accumulate(total: Array | None, term: Array) -> Array:
    if total is None:
        return term
    with np.errstate(all="ignore"):
        total += term
    return total


def by_group(images: Array, groups: int) -> Array:
    """Dense, channels-last images as [groups, pixels, channels of a group]."""
    return as_nhwc(images).reshape(-1, groups, images.shape[1] // groups).transpose(1, 0, 2)


def stacked(array: Array) -> Array:
    """Reshape [stack, ..., columns] to [stack, rows, columns]."""
    return array.reshape(len(array), -1, array.shape[-1])


def _most_pixels(convolution: Convolution, dtype: DType) -> int:
    images, weight, window, _ = convolution
    # CuPy copies the products of several groups once more.
    pixel_bytes = (window.taps * images.shape[1] + 2 * len(weight)) * dtype.itemsize
    return max(pixels_per_block(images, pixel_bytes), 1)


def _blocks(convolution: Convolution, dtype: DType) -> Iterator[Block]:
    return blocks_of(len(convolution.images), convolution.size, _most_pixels(convolution, dtype))


def column_buffer(convolution: Convolution, dtype: DType) -> Unfold:
    """Return a function that gives a block's uninitialised columns. All blocks share one buffer."""
    images, _, window, size = convolution
    length = window.taps * images.shape[1]
    pixels = min(_most_pixels(convolution, dtype), len(images) * math.prod(size))
    memory = new_array(images, (pixels * length,), dtype)

    def buffer_for(block: Block) -> Array:
        columns = memory[: math.prod(block.lengths) * length]
        return columns.reshape(convolution.groups, *block.lengths, -1)

    return buffer_for


def _filters(convolution: Convolution, dtype: DType) -> Array:
    """[groups, outputs of a group, taps * channels of a group]."""
    weight, groups = convolution.weight, convolution.groups
    return as_nhwc(channels_last(weight, dtype)).reshape(groups, len(weight) // groups, -1)


def forward(
    convolution: Convolution, unfold: Unfold, dtype: DType, bias: Array | None, out: Array
) -> None:
    filters = _filters(convolution, dtype)
    # BLAS can write one image's planes in place, since a block is whole rows or part of one row.
    writes_planes = out.dtype == dtype and out.flags.c_contiguous and len(filters) == 1
    for block in _blocks(convolution, dtype):
        target = out[block]
        if writes_planes and len(target) == 1:
            planes = target.reshape(1, target.shape[1], -1)
            matmul(filters, stacked(unfold(block)).transpose(0, 2, 1), planes)
            if bias is not None:
                copy_images(target, target, bias)
        else:
            with staged_output(target, dtype, bias) as products:
                grouped = by_group(products, len(filters))
                matmul(stacked(unfold(block)), filters.transpose(0, 2, 1), grouped)


def column_gradients(convolution: Convolution, grads: Array) -> Iterator[tuple[Block, Array]]:
    """Yield each block and the gradient of its columns, which the next block overwrites."""
    compute_dtype = compute_dtype_for(grads.dtype)
    filters = _filters(convolution, compute_dtype)
    buffer_for = column_buffer(convolution, compute_dtype)
    for block in _blocks(convolution, compute_dtype):
        columns = buffer_for(block)
        block_grads = by_group(channels_last(grads[block], compute_dtype), len(filters))
        matmul(block_grads, filters, stacked(columns))
        yield block, columns


def weight_gradient(convolution: Convolution, unfold: Unfold, grads: Array, out: Array) -> None:
    compute_dtype = compute_dtype_for(grads.dtype)
    total: Array = None
    for block in _blocks(convolution, compute_dtype):
        block_grads = by_group(channels_last(grads[block], compute_dtype), convolution.groups)
        total = accumulate(total, matmul(block_grads.transpose(0, 2, 1), stacked(unfold(block))))
    copy_images(as_nchw(total.reshape(as_nhwc(out).shape), True), out)

"""Convolutions as matrix products, a block of the result at a time.

A block's columns are [groups, pixels, taps * channels of a group]: each pixel's window in one row,
with the channels innermost. The backends make them, and BLAS multiplies them.
"""

import math
from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from cuvision._core.blocks import Block, blocks_of
from cuvision._core.convolutions import Convolution
from cuvision._core.devices import backend_for, new_array
from cuvision._core.dtypes import FLOAT16, Array, DType, compute_dtype
from cuvision._core.images import as_planes
from cuvision._core.staging import channels_last, copy_images, filling, pixels_of

# The most that a block's columns and products take together, unless those of one pixel do.
CPU_BUFFER_BYTES, GPU_BUFFER_BYTES = 64_000_000, 256_000_000
# On the CPU a block stays in the last cache if it can. But BLAS packs the filters anew for each
# block, so with few pixels that would cost more.
_CACHED_BYTES, _ENOUGH_PIXELS = 12 << 20, 1024

# Gives a block's columns, as [groups, images, rows, columns, taps * channels of a group].
Unfold: TypeAlias = Callable[[Block], Array]


def product_dtype(convolution: Convolution, dtype: DType) -> DType:
    """What a forward of that `dtype` gives BLAS.

    A GPU's BLAS sums float16 in float32, and not every one takes bfloat16. But CuPy would widen
    copies of a stack of groups, and would make a lone product in float16 without BLAS.
    """
    is_one_matrix = convolution.groups == 1 and len(convolution.weight) > 1
    is_on_gpu = type(convolution.images) is not np.ndarray
    return dtype if dtype == FLOAT16 and is_on_gpu and is_one_matrix else compute_dtype(dtype)


def pixels_per_block(beside: Array, pixel_bytes: int) -> int:
    if type(beside) is not np.ndarray:
        return GPU_BUFFER_BYTES // pixel_bytes
    return min(max(_CACHED_BYTES // pixel_bytes, _ENOUGH_PIXELS), CPU_BUFFER_BYTES // pixel_bytes)


def multiply(first: Array, second: Array, out: Array | None = None) -> Array:
    """Stacks of matrices. CuPy would copy a transposed stack, but not a transposed matrix."""
    if len(first) == len(second) == 1 and first.ndim == second.ndim == 3:
        return multiply(first[0], second[0], None if out is None else out[0])[None]
    if out is None:
        stack = max(first.shape[:-2], second.shape[:-2])
        out = new_array(first, (*stack, first.shape[-2], second.shape[-1]), first.dtype)
    backend_for(out, "multiply")(first, second, out)
    return out


def accumulate(total: Array | None, term: Array) -> Array:
    if total is None:
        return term
    with np.errstate(all="ignore"):
        total += term
    return total


def by_group(images: Array, groups: int) -> Array:
    """Dense, channels-last images as [groups, pixels, channels of a group]."""
    return pixels_of(images).reshape(-1, groups, images.shape[1] // groups).transpose(1, 0, 2)


def stacked(array: Array) -> Array:
    """As matrices, with all but its first and last axes for their rows."""
    return array.reshape(len(array), -1, array.shape[-1])


def _most_pixels(convolution: Convolution, dtype: DType) -> int:
    images, weight, window, _ = convolution
    # CuPy copies the products of several groups once more.
    pixel_bytes = (window.taps * images.shape[1] + 2 * len(weight)) * dtype.itemsize
    return max(pixels_per_block(images, pixel_bytes), 1)


def _blocks(convolution: Convolution, dtype: DType) -> Iterator[Block]:
    return blocks_of(len(convolution.images), convolution.size, _most_pixels(convolution, dtype))


def column_buffer(convolution: Convolution, dtype: DType) -> Unfold:
    """Gives any block room for its columns, always in the same memory."""
    images, _, window, size = convolution
    length = window.taps * images.shape[1]
    pixels = min(_most_pixels(convolution, dtype), len(images) * math.prod(size))
    memory = new_array(images, (pixels * length,), dtype)

    def room_for(block: Block) -> Array:
        own = memory[: math.prod(block.lengths) * length]
        return own.reshape(convolution.groups, *block.lengths, -1)

    return room_for


def _filters(convolution: Convolution, dtype: DType) -> Array:
    """[groups, outputs of a group, taps * channels of a group]."""
    weight, groups = convolution.weight, convolution.groups
    return pixels_of(channels_last(weight, dtype)).reshape(groups, len(weight) // groups, -1)


def forward(
    convolution: Convolution, unfold: Unfold, dtype: DType, bias: Array | None, out: Array
) -> None:
    filters = _filters(convolution, dtype)
    # BLAS can write an image's planes in place: a block's rows are whole, or it has only one.
    writes_planes = out.dtype == dtype and out.flags.c_contiguous and len(filters) == 1
    for block in _blocks(convolution, dtype):
        own = out[block]
        if writes_planes and len(own) == 1:
            planes = own.reshape(1, own.shape[1], -1)
            multiply(filters, stacked(unfold(block)).transpose(0, 2, 1), planes)
            if bias is not None:
                copy_images(own, own, bias)
        else:
            with filling(own, dtype, bias) as products:
                grouped = by_group(products, len(filters))
                multiply(stacked(unfold(block)), filters.transpose(0, 2, 1), grouped)


def column_gradients(convolution: Convolution, grads: Array) -> Iterator[tuple[Block, Array]]:
    """Each block, and its columns' gradient, which lasts until the next."""
    real = compute_dtype(grads.dtype)
    filters, room_for = _filters(convolution, real), column_buffer(convolution, real)
    for block in _blocks(convolution, real):
        columns = room_for(block)
        own = by_group(channels_last(grads[block], real), len(filters))
        multiply(own, filters, stacked(columns))
        yield block, columns


def weight_gradient(convolution: Convolution, unfold: Unfold, grads: Array, out: Array) -> None:
    real = compute_dtype(grads.dtype)
    total: Array = None
    for block in _blocks(convolution, real):
        own = by_group(channels_last(grads[block], real), convolution.groups)
        total = accumulate(total, multiply(own.transpose(0, 2, 1), stacked(unfold(block))))
    copy_images(as_planes(total.reshape(pixels_of(out).shape), True), out)

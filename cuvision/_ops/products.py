"""Convolutions as matrix products, a block of the result at a time.

A block's columns are [groups, pixels, taps * channels of a group]: each pixel's window in one row,
with the channels innermost. The backends make them, and BLAS multiplies them.
"""

import math
from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from cuvision._core.arrays import module_of, new_result
from cuvision._core.blocks import Block, blocks_of
from cuvision._core.convolutions import Convolution
from cuvision._core.dtypes import FLOAT16, Array, DType, compute_dtype
from cuvision._core.staging import channels_last, copy_images, filling, pixels_of

# The most that a block's columns and products take together, unless those of one pixel do.
CPU_BUFFER_BYTES, GPU_BUFFER_BYTES = 64_000_000, 256_000_000
# On the CPU a block stays in the last cache if it can. But BLAS packs the filters anew for each
# block, so with few pixels that would cost more.
_CACHED_BYTES, _ENOUGH_PIXELS = 12 << 20, 1024

# unfold(block, room) gives a block's columns, and may put them in the flat `room`.
Unfold: TypeAlias = Callable[[Block, Array], Array]


def product_dtype(beside: Array, dtype: DType) -> DType:
    """What a forward gives BLAS. A GPU's sums float16 in float32; not every one has bfloat16."""
    return dtype if dtype == FLOAT16 and type(beside) is not np.ndarray else compute_dtype(dtype)


def pixels_per_block(beside: Array, pixel_bytes: int) -> int:
    if type(beside) is not np.ndarray:
        return GPU_BUFFER_BYTES // pixel_bytes
    return min(max(_CACHED_BYTES // pixel_bytes, _ENOUGH_PIXELS), CPU_BUFFER_BYTES // pixel_bytes)


def multiply(first: Array, second: Array, out: Array | None = None) -> Array:
    """Stacks of matrices. CuPy would copy a transposed stack, but not a transposed matrix."""
    if len(first) == len(second) == 1 and first.ndim == second.ndim == 3:
        return multiply(first[0], second[0], None if out is None else out[0])[None]
    with np.errstate(all="ignore"):
        return module_of(first).matmul(first, second, out=out)


def accumulate(total: Array | None, term: Array) -> Array:
    if total is None:
        return term
    with np.errstate(all="ignore"):
        total += term
    return total


def by_group(images: Array, groups: int) -> Array:
    """Dense, channels-last images as [groups, pixels, channels of a group]."""
    return pixels_of(images).reshape(-1, groups, images.shape[1] // groups).transpose(1, 0, 2)


def columns_in(room: Array, convolution: Convolution, block: Block) -> Array:
    """[groups, images, rows, columns, taps * channels of a group]."""
    size = math.prod(block.lengths) * convolution.window.taps * convolution.images.shape[1]
    return room[:size].reshape(convolution.groups, *block.lengths, -1)


def stacked(array: Array) -> Array:
    """As matrices, with all but its first and last axes for their rows."""
    return array.reshape(len(array), -1, array.shape[-1])


def _blocks_and_room(convolution: Convolution, dtype: DType) -> tuple[Iterator[Block], Array]:
    images, weight, window, (rows, columns) = convolution
    length = window.taps * images.shape[1]
    # CuPy copies the products of several groups once more.
    most = pixels_per_block(images, (length + 2 * len(weight)) * dtype.itemsize)
    pixels = min(max(most, 1), len(images) * rows * columns)
    return blocks_of(len(images), (rows, columns), most), new_result(
        images, (pixels * length,), dtype
    )


def _filters(convolution: Convolution, dtype: DType) -> Array:
    """[groups, outputs of a group, taps * channels of a group]."""
    weight, groups = convolution.weight, convolution.groups
    return pixels_of(channels_last(weight, dtype)).reshape(groups, len(weight) // groups, -1)


def forward(
    convolution: Convolution, unfold: Unfold, dtype: DType, bias: Array | None, out: Array
) -> None:
    filters = _filters(convolution, dtype).transpose(0, 2, 1)
    blocks, room = _blocks_and_room(convolution, dtype)
    for block in blocks:
        columns = stacked(unfold(block, room))
        with filling(out[block], dtype, bias) as products:
            multiply(columns, filters, by_group(products, len(filters)))


def column_gradients(convolution: Convolution, grads: Array) -> Iterator[tuple[Block, Array]]:
    """Each block, and its columns' gradient, which lasts until the next."""
    real = compute_dtype(grads.dtype)
    filters = _filters(convolution, real)
    blocks, room = _blocks_and_room(convolution, real)
    for block in blocks:
        columns = columns_in(room, convolution, block)
        own = by_group(channels_last(grads[block], real), len(filters))
        multiply(own, filters, stacked(columns))
        yield block, columns


def weight_gradient(convolution: Convolution, unfold: Unfold, grads: Array, out: Array) -> None:
    real, total = compute_dtype(grads.dtype), None
    blocks, room = _blocks_and_room(convolution, real)
    for block in blocks:
        own = by_group(channels_last(grads[block], real), convolution.groups)
        total = accumulate(total, multiply(own.transpose(0, 2, 1), stacked(unfold(block, room))))
    assert total is not None
    copy_images(total.reshape(pixels_of(out).shape).transpose(0, 3, 1, 2), out)

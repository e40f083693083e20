"""The "winograd" algorithm, F(4×4, 3×3): 36 multiplications for a tile of results, not 144.

The input and filter transforms take tiles and filters to their values at 6×6 interpolation points,
where the convolution is an elementwise product. Summing over channels makes that 36 matrix
products, and the output transform turns the products into 4×4 results. The products go to BLAS,
except in the CPU's forward and input gradient.
"""

import functools
import math
from collections.abc import Iterator

import numpy as np

from cuvision._core.devices import backend_for, new_array, uploaded
from cuvision._core.dtypes import FLOAT64, Array, DType, compute_dtype_for
from cuvision._core.image_blocks import Block, blocks_of
from cuvision._core.staging import channels_last, copy_images, staged_output
from cuvision._core.windows import Window
from cuvision._ops.convolution.blocked_matmul import accumulate, matmul, pixels_per_block, stacked
from cuvision._ops.convolution.direct import reversed_filters
from cuvision._ops.convolution.params import Convolution
from cuvision._ops.convolution.winograd_tables import (
    POINTS,
    TILE,
    filter_matrix,
    pixels_of_tiles,
    tile_grid,
)


def supports(window: Window) -> bool:
    return window[:6] == (3, 3, 1, 1, 1, 1)


def forward(convolution: Convolution, bias: Array | None, out: Array) -> None:
    if type(out) is not np.ndarray:
        _forward_with_blas(convolution, bias, out)
        return
    images, weight, window, size = convolution
    for inputs, outputs in _groups(convolution):
        group = Convolution(images[:, inputs], weight[outputs], window, size)
        group_bias = None if bias is None else bias[outputs]
        backend_for(out, "convolution.winograd_fused").winograd_fused(
            group, group_bias, out[:, outputs]
        )


def _forward_with_blas(convolution: Convolution, bias: Array | None, out: Array) -> None:
    compute_dtype = compute_dtype_for(out.dtype)
    blocks = _blocks_and_buffers(convolution, compute_dtype)
    for inputs, outputs in _groups(convolution):
        filters = backend_for(out, "convolution.winograd").transform_filters(
            convolution.weight[outputs]
        )
        for block, input_tiles, output_tiles in blocks:
            _transform_block(convolution.images[:, inputs], convolution.window, block, input_tiles)
            products = matmul(stacked(input_tiles), filters, stacked(output_tiles))
            group_bias = None if bias is None else bias[outputs]
            with staged_output(out[:, outputs][block], compute_dtype, group_bias) as target:
                backend_for(out, "convolution.winograd").transform_output(products, target)


def input_gradient(convolution: Convolution, grads: Array, out: Array) -> None:
    window = convolution.window
    transposed = window._replace(top=2 - window.top, left=2 - window.left)
    forward(Convolution(grads, reversed_filters(convolution), transposed, out.shape[2:]), None, out)


def weight_gradient(convolution: Convolution, grads: Array, out: Array) -> None:
    compute_dtype = compute_dtype_for(out.dtype)
    transform = uploaded(_filter_transform(compute_dtype), out)
    blocks = _blocks_and_buffers(convolution, compute_dtype)
    for inputs, outputs in _groups(convolution):
        total: Array = None
        for block, input_tiles, output_tiles in blocks:
            _transform_block(convolution.images[:, inputs], convolution.window, block, input_tiles)
            block_grads = channels_last(grads[:, outputs][block], compute_dtype)
            backend_for(out, "convolution.winograd").transform_input(
                block_grads, 0, 0, output_tiles, TILE
            )
            products = matmul(stacked(input_tiles).transpose(0, 2, 1), stacked(output_tiles))
            total = accumulate(total, products)
        by_tap = matmul(transform.transpose(1, 0), total.reshape(len(total), -1))
        copy_images(by_tap.reshape(3, 3, *total.shape[1:]), out[outputs].transpose(2, 3, 1, 0))


def _groups(convolution: Convolution) -> Iterator[tuple[slice, slice]]:
    """For each group, its slices of the input's channels and of the result's."""
    inputs, outputs = convolution.weight.shape[1], len(convolution.weight) // convolution.groups
    for group in range(convolution.groups):
        read = slice(group * inputs, (group + 1) * inputs)
        yield read, slice(group * outputs, (group + 1) * outputs)


def _blocks_and_buffers(
    convolution: Convolution, compute_dtype: DType
) -> list[tuple[Block, Array, Array]]:
    """Blocks of whole tiles, each with a buffer for its transformed input tiles and output tiles.

    A buffer is [36, images, tile rows, tile columns, channels of a group]. All blocks reuse the
    same memory.
    """
    images, weight, _, size = convolution
    group_channels = weight.shape[1], len(weight) // convolution.groups
    # The two buffers, and at most as much again for staged pixels and CuPy's transposed copy.
    tile_bytes = 2 * POINTS**2 * sum(group_channels) * compute_dtype.itemsize
    most_tiles = max(pixels_per_block(images, tile_bytes // TILE**2) // TILE**2, 1)
    grid = tile_grid(size)
    most_tiles = min(most_tiles, len(images) * grid[0] * grid[1])
    memory = new_array(images, (POINTS**2 * most_tiles * sum(group_channels),), compute_dtype)
    planned = []
    for tiles in blocks_of(len(images), grid, most_tiles):
        shape = POINTS**2, *tiles.lengths
        middle, end = math.prod(shape) * group_channels[0], math.prod(shape) * sum(group_channels)
        buffers = memory[:middle].reshape(*shape, -1), memory[middle:end].reshape(*shape, -1)
        planned.append((pixels_of_tiles(tiles, size), *buffers))
    return planned


def _transform_block(images: Array, window: Window, block: Block, transformed: Array) -> None:
    read = window.input_block(block, images.shape[2:])
    pixels, block_window = (
        channels_last(images[read], transformed.dtype),
        window.relative_to(read, block),
    )
    backend_for(images, "convolution.winograd").transform_input(
        pixels, block_window.top, block_window.left, transformed, POINTS
    )


@functools.cache
def _filter_transform(compute_dtype: DType) -> Array:
    """The [36, 9] matrix that takes a flattened filter to its flattened transform."""
    return np.kron(filter_matrix(FLOAT64), filter_matrix(FLOAT64)).astype(compute_dtype)

"""The "winograd" algorithm, F(4×4, 3×3): 36 multiplications for a tile of results, not 144.

Tiles and filters are taken to their spectra, the values at 6×6 points of interpolation, where the
convolution is a product. Summing over channels makes that 36 matrix products, which go to BLAS,
except in the CPU's forward.
"""

import functools
import math
from collections.abc import Iterator

import numpy as np

from cuvision._core.blocks import Block, blocks_of
from cuvision._core.convolutions import Convolution
from cuvision._core.devices import backend_for, new_array, uploaded
from cuvision._core.dtypes import FLOAT64, Array, DType, compute_dtype
from cuvision._core.staging import channels_last, copy_images, filling
from cuvision._core.windows import Window
from cuvision._core.winograd import POINTS, TILE, filter_rows, pixels_of_tiles, tile_grid
from cuvision._ops.conv2d_direct import reversed_filters
from cuvision._ops.products import accumulate, multiply, pixels_per_block, stacked


def serves(window: Window) -> bool:
    return window[:6] == (3, 3, 1, 1, 1, 1)


def forward(convolution: Convolution, bias: Array | None, out: Array) -> None:
    if type(out) is not np.ndarray:
        _forward_with_blas(convolution, bias, out)
        return
    images, weight, window, size = convolution
    for inputs, outputs in _groups(convolution):
        group = Convolution(images[:, inputs], weight[outputs], window, size)
        own_bias = None if bias is None else bias[outputs]
        backend_for(out, "winograd_direct")(group, own_bias, out[:, outputs])


def _forward_with_blas(convolution: Convolution, bias: Array | None, out: Array) -> None:
    real = compute_dtype(out.dtype)
    blocks = _blocks_and_room(convolution, real)
    for inputs, outputs in _groups(convolution):
        filters = backend_for(out, "winograd_filters")(convolution.weight[outputs])
        for block, of_input, of_result in blocks:
            _transform_input(convolution.images[:, inputs], convolution.window, block, of_input)
            products = multiply(stacked(of_input), filters, stacked(of_result))
            own_bias = None if bias is None else bias[outputs]
            with filling(out[:, outputs][block], real, own_bias) as room:
                backend_for(out, "winograd_results")(products, room)


def input_gradient(convolution: Convolution, grads: Array, out: Array) -> None:
    window = convolution.window
    back = window._replace(top=2 - window.top, left=2 - window.left)
    forward(Convolution(grads, reversed_filters(convolution), back, out.shape[2:]), None, out)


def weight_gradient(convolution: Convolution, grads: Array, out: Array) -> None:
    real = compute_dtype(out.dtype)
    transform = uploaded(_filter_transform(real), out)
    blocks = _blocks_and_room(convolution, real)
    for inputs, outputs in _groups(convolution):
        total: Array = None
        for block, of_input, of_result in blocks:
            _transform_input(convolution.images[:, inputs], convolution.window, block, of_input)
            own = channels_last(grads[:, outputs][block], real)
            backend_for(out, "winograd_spectra")(own, 0, 0, of_result, TILE)
            products = multiply(stacked(of_input).transpose(0, 2, 1), stacked(of_result))
            total = accumulate(total, products)
        by_tap = multiply(transform.transpose(1, 0), total.reshape(len(total), -1))
        copy_images(by_tap.reshape(3, 3, *total.shape[1:]), out[outputs].transpose(2, 3, 1, 0))


def _groups(convolution: Convolution) -> Iterator[tuple[slice, slice]]:
    """The channels of each, in the input and in the result."""
    inputs, outputs = convolution.weight.shape[1], len(convolution.weight) // convolution.groups
    for group in range(convolution.groups):
        read = slice(group * inputs, (group + 1) * inputs)
        yield read, slice(group * outputs, (group + 1) * outputs)


def _blocks_and_room(convolution: Convolution, real: DType) -> list[tuple[Block, Array, Array]]:
    """Blocks of whole tiles, with the same memory for each one's spectra of input and of result.

    Spectra are [36, images, tile rows, tile columns, channels of a group].
    """
    images, weight, _, size = convolution
    depths = weight.shape[1], len(weight) // convolution.groups
    # Two spectra, and as much again at most for staged tiles and CuPy's transposed copy.
    tile_bytes = 2 * POINTS**2 * sum(depths) * real.itemsize
    most = max(pixels_per_block(images, tile_bytes // TILE**2) // TILE**2, 1)
    grid = tile_grid(size)
    most = min(most, len(images) * grid[0] * grid[1])
    room = new_array(images, (POINTS**2 * most * sum(depths),), real)
    planned = []
    for tiles in blocks_of(len(images), grid, most):
        shape = POINTS**2, *tiles.lengths
        middle, end = math.prod(shape) * depths[0], math.prod(shape) * sum(depths)
        spectra = room[:middle].reshape(*shape, -1), room[middle:end].reshape(*shape, -1)
        planned.append((pixels_of_tiles(tiles, size), *spectra))
    return planned


def _transform_input(images: Array, window: Window, block: Block, spectra: Array) -> None:
    read = window.read_by(block, images.shape[2:])
    pixels, moved = channels_last(images[read], spectra.dtype), window.between(read, block)
    backend_for(images, "winograd_spectra")(pixels, moved.top, moved.left, spectra, POINTS)


@functools.cache
def _filter_transform(real: DType) -> Array:
    """[36, 9], from a filter's taps to its spectrum."""
    return np.kron(filter_rows(FLOAT64), filter_rows(FLOAT64)).astype(real)

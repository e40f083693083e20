"""The "winograd" algorithm, F(4×4, 3×3): 36 multiplications for a tile of results, not 144.

Tiles and filters are taken to their spectra, the values at 6×6 points of interpolation, where the
convolution is a product. Summing over channels makes that 36 matrix products.
"""

import functools
from collections.abc import Iterator

import numpy as np

from cuvision._core.arrays import backend_for, module_of, new_result
from cuvision._core.blocks import Block, blocks_of
from cuvision._core.convolutions import Convolution
from cuvision._core.dtypes import Array, DType, compute_dtype
from cuvision._core.staging import channels_last, copy_images, dense, filling
from cuvision._core.windows import Window
from cuvision._core.winograd import FAR, NEAR, POINTS, TILE
from cuvision._ops.conv2d_direct import reversed_filters
from cuvision._ops.products import accumulate, multiply, pixels_per_block


def serves(window: Window) -> bool:
    return window[:6] == (3, 3, 1, 1, 1, 1)


def forward(convolution: Convolution, bias: Array | None, out: Array) -> None:
    real, window = compute_dtype(out.dtype), convolution.window
    transform = module_of(out).asarray(_filter_transform(real))
    for inputs, outputs in _groups(convolution):
        images = channels_last(convolution.images[:, inputs], real)
        by_tap = dense(_by_tap(convolution.weight[outputs]), real)
        filters = multiply(transform, by_tap.reshape(9, -1)).reshape(-1, *by_tap.shape[2:])
        for block in _blocks(convolution, real):
            spectra = multiply(_spectra_of_input(images, window, block), filters)
            own_bias = None if bias is None else bias[outputs]
            with filling(out[:, outputs][block], real, own_bias) as room:
                backend_for(out, "winograd_results")(spectra, room)


def input_gradient(convolution: Convolution, grads: Array, out: Array) -> None:
    window = convolution.window
    back = window._replace(top=2 - window.top, left=2 - window.left)
    forward(Convolution(grads, reversed_filters(convolution), back, out.shape[2:]), None, out)


def weight_gradient(convolution: Convolution, grads: Array, out: Array) -> None:
    real, window = compute_dtype(out.dtype), convolution.window
    transform = module_of(out).asarray(_filter_transform(real))
    for inputs, outputs in _groups(convolution):
        images, total = channels_last(convolution.images[:, inputs], real), None
        for block in _blocks(convolution, real):
            first = _spectra_of_input(images, window, block)
            own = channels_last(grads[:, outputs][block], real)
            second = _spectra(own, (0, 0), block, TILE)
            total = accumulate(total, multiply(first.transpose(0, 2, 1), second))
        assert total is not None
        by_tap = multiply(transform.T, total.reshape(len(total), -1))
        copy_images(by_tap.reshape(3, 3, *total.shape[1:]), _by_tap(out[outputs]))


def _by_tap(weight: Array) -> Array:
    return weight.transpose(2, 3, 1, 0)


def _groups(convolution: Convolution) -> Iterator[tuple[slice, slice]]:
    """The channels of each, in the input and in the result."""
    inputs, outputs = convolution.weight.shape[1], len(convolution.weight) // convolution.groups
    for group in range(convolution.groups):
        yield (
            slice(group * inputs, (group + 1) * inputs),
            slice(group * outputs, (group + 1) * outputs),
        )


def _blocks(convolution: Convolution, real: DType) -> Iterator[Block]:
    """Of the result, in whole tiles but for its edges."""
    images, weight, _, size = convolution
    channels = max(weight.shape[1], len(weight) // convolution.groups)
    # Two spectra, and either a staged tile or CuPy's transposed copy of one.
    tile_bytes = 3 * POINTS**2 * channels * real.itemsize
    most = pixels_per_block(images, tile_bytes // TILE**2) // TILE**2
    for tiles in blocks_of(len(images), (-(-size[0] // TILE), -(-size[1] // TILE)), most):
        cuts = zip(tiles[2:], size, strict=True)
        yield Block(
            *tiles[:2], *(slice(cut.start * TILE, min(cut.stop * TILE, end)) for cut, end in cuts)
        )


def _spectra_of_input(images: Array, window: Window, block: Block) -> Array:
    read = window.read_by(block, images.shape[2:])
    moved = window.between(read, block)
    return _spectra(images[read], (moved.top, moved.left), block, POINTS)


def _spectra(images: Array, before: tuple[int, int], block: Block, side: int) -> Array:
    """[36, tiles, C], from tiles of the input (a `side` of 6) or of the result's gradient (4)."""
    tiles = [-(-(cut.stop - cut.start) // TILE) for cut in block[2:]]
    spectra = new_result(images, (POINTS**2, len(images), *tiles, images.shape[1]), images.dtype)
    backend_for(images, "winograd_spectra")(images, *before, spectra, side)
    return spectra.reshape(POINTS**2, -1, images.shape[1])


@functools.cache
def _filter_transform(real: DType) -> Array:
    """[36, 9]. The divisions of the interpolation are all made here, once for every tile."""
    points = np.array([0, NEAR, -NEAR, FAR, -FAR])
    denominators = (points[:, None] - points + np.eye(len(points))).prod(axis=1)
    rows = np.vstack([points[:, None] ** np.arange(3) / denominators[:, None], [0, 0, 1]])
    return np.kron(rows, rows).astype(real)

"""Winograd's input and output transforms, a vector of channels at a time.

Each applies a 1-D transform down a tile's columns, and then along its rows.
"""

import functools
from typing import Any

from cuvision._core.dtypes import Array
from cuvision._cpu.channel_vectors import load_partial, store_partial
from cuvision._cpu.jit import (
    DenseInput,
    DenseOutput,
    Input,
    Output,
    Static,
    chooser,
    inline,
    kernel,
)
from cuvision._cpu.simd.memory import load_fields, local_array, store, zero_of
from cuvision._cpu.simd.vectors import Vector, fma, minimum, splat
from cuvision._cpu.threads import parallel_for
from cuvision._ops.convolution.winograd_tables import FAR_POINT, NEAR_POINT, POINTS, TILE

LANES = 16  # each of a tile's 36 scattered stores then fills a cache line


def transform_input(images: Array, top: int, left: int, transformed: Array, side: int) -> None:
    """Transform the tiles of `images` into [36, N, tile rows, tile columns, C] `transformed`.

    The first tile starts at (-top, -left). `side` is POINTS for the input's 6×6 tiles, or TILE for
    the 4×4 tiles of the result's gradient.
    """
    work = functools.partial(transform_tiles, images, top, left, transformed, side)
    parallel_for(work, 0, transformed[0, ..., 0].size, 0.4 * transformed.size)


@inline
def _input_1d(values: Any) -> tuple[Vector, ...]:
    """``B.T @ d``, for 6 inputs.

    Each interpolation point's row of ``B.T`` is the polynomial whose roots are the other points.
    """
    d0, d1, d2, d3, d4, d5 = values
    near_even, near_odd = fma(d2, -(FAR_POINT**2), d4), fma(d1, -(FAR_POINT**2), d3)
    far_even, far_odd = fma(d2, -(NEAR_POINT**2), d4), fma(d1, -(NEAR_POINT**2), d3)
    return (
        fma(fma(d0, -(FAR_POINT**2), d2), -(NEAR_POINT**2), near_even),
        fma(near_odd, NEAR_POINT, near_even),
        fma(near_odd, -NEAR_POINT, near_even),
        fma(far_odd, FAR_POINT, far_even),
        fma(far_odd, -FAR_POINT, far_even),
        fma(near_odd, -(NEAR_POINT**2), fma(d3, -(FAR_POINT**2), d5)),
    )


@inline
def _gradient_1d(values: Any) -> tuple[Vector, ...]:
    """``A @ d``, for 4 gradients: the polynomial with coefficients d, evaluated at each point."""
    d0, d1, d2, d3 = values
    near_even, near_odd = fma(d2, NEAR_POINT**2, d0), fma(d3, NEAR_POINT**2, d1)
    far_even, far_odd = fma(d2, FAR_POINT**2, d0), fma(d3, FAR_POINT**2, d1)
    return (
        d0,
        fma(near_odd, NEAR_POINT, near_even),
        fma(near_odd, -NEAR_POINT, near_even),
        fma(far_odd, FAR_POINT, far_even),
        fma(far_odd, -FAR_POINT, far_even),
        d3,
    )


_transform_for = chooser({POINTS: _input_1d, TILE: _gradient_1d})


@kernel
def transform_tiles(
    images: Input,
    top: int,
    left: int,
    transformed: DenseOutput,
    side: Static,
    start: int,
    stop: int,
) -> None:
    """The kernel of `transform_input`, for tiles [start, stop)."""
    _, channels, height, width = images.shape
    zero, transform = splat(zero_of(images), LANES), _transform_for(side)
    # `pixels` is [column, row, lane], and `halfway` is [row, column, lane].
    pixels = local_array(zero_of(images), (POINTS, POINTS, LANES))
    halfway = local_array(zero_of(images), (POINTS, POINTS, LANES))
    for tile in range(start, stop):
        line, column = divmod(tile, transformed.shape[3])
        image, row = divmod(line, transformed.shape[2])
        for channel in range(0, channels, LANES):
            for i in range(side):
                y = row * TILE - top + i
                for j in range(side):
                    x, pixel = column * TILE - left + j, zero
                    if 0 <= y < height and 0 <= x < width:
                        pixel = load_partial(
                            images, (image, channel, y, x), channels - channel, LANES
                        )
                    store(pixels, (j, i, 0), pixel)
            for j in range(side):
                values = transform(load_fields(pixels, (j, 0, 0), side, LANES))
                for i in range(POINTS):
                    store(halfway, (i, j, 0), values[i])
            for i in range(POINTS):
                values = transform(load_fields(halfway, (i, 0, 0), side, LANES))
                for j in range(POINTS):
                    at = i * POINTS + j, image, row, column, channel
                    store_partial(transformed, at, channels - channel, values[j], LANES)


@inline
def _output_1d(values: Any) -> tuple[Vector, ...]:
    """``A.T @ m``, for 6 products: result k is the sum of each product times its point ** k."""
    m0, m1, m2, m3, m4, m5 = values
    near_even, near_odd, far_even, far_odd = m1 + m2, m1 - m2, m3 + m4, m3 - m4
    return (
        m0 + near_even + far_even,
        fma(near_odd, NEAR_POINT, far_odd * FAR_POINT),
        fma(near_even, NEAR_POINT**2, far_even * FAR_POINT**2),
        fma(near_odd, NEAR_POINT**3, fma(far_odd, FAR_POINT**3, m5)),
    )


@kernel
def transform_output(transformed: DenseInput, out: Output) -> None:
    """Apply the output transform to [36, tiles, C] `transformed`, into channels-last `out`."""
    _, channels, height, width = out.shape
    # `products` is [column, row, lane], and `halfway` is [row, column, lane].
    products = local_array(zero_of(out), (POINTS, POINTS, LANES))
    halfway = local_array(zero_of(out), (TILE, POINTS, LANES))
    for tile in range(transformed.shape[1]):
        line, column = divmod(tile, (width + TILE - 1) // TILE)
        image, row = divmod(line, (height + TILE - 1) // TILE)
        for channel in range(0, channels, LANES):
            for j in range(POINTS):
                for i in range(POINTS):
                    at = i * POINTS + j, tile, channel
                    product = load_partial(transformed, at, channels - channel, LANES)
                    store(products, (j, i, 0), product)
                values = _output_1d(load_fields(products, (j, 0, 0), POINTS, LANES))
                for i in range(TILE):
                    store(halfway, (i, j, 0), values[i])
            for i in range(minimum(height - row * TILE, TILE)):
                values = _output_1d(load_fields(halfway, (i, 0, 0), POINTS, LANES))
                for j in range(TILE):
                    if column * TILE + j < width:
                        pixel = image, channel, row * TILE + i, column * TILE + j
                        store_partial(out, pixel, channels - channel, values[j], LANES)

"""Tiles to their spectra: the 1-D transform down the columns, then along the rows."""

import functools
from typing import Any

from cuvision._core.dtypes import Array
from cuvision._core.winograd import FAR, NEAR, POINTS, TILE
from cuvision._cpu.channels import load_run, store_run
from cuvision._cpu.jit import DenseOutput, Input, Static, chooser, inline, kernel
from cuvision._cpu.memory import load_fields, local_array, store, zero_of
from cuvision._cpu.simd import Vector, fma, splat
from cuvision._cpu.threads import spread

LANES = 16  # a cache line, for each of the 36 places that a tile goes to


def winograd_spectra(images: Array, top: int, left: int, spectra: Array, side: int) -> None:
    """Fill [36, N, tile rows, tile columns, C]. The first tile starts at (-top, -left)."""
    work = functools.partial(transform_tiles, images, top, left, spectra, side)
    spread(work, 0, spectra[0, ..., 0].size, 0.4 * spectra.size)


@inline
def _of_input(values: Any) -> tuple[Vector, ...]:
    """Each point's row is the polynomial whose roots are the other points."""
    d0, d1, d2, d3, d4, d5 = values
    near_even, near_odd = fma(d2, -(FAR**2), d4), fma(d1, -(FAR**2), d3)
    far_even, far_odd = fma(d2, -(NEAR**2), d4), fma(d1, -(NEAR**2), d3)
    return (
        fma(fma(d0, -(FAR**2), d2), -(NEAR**2), near_even),
        fma(near_odd, NEAR, near_even),
        fma(near_odd, -NEAR, near_even),
        fma(far_odd, FAR, far_even),
        fma(far_odd, -FAR, far_even),
        fma(near_odd, -(NEAR**2), fma(d3, -(FAR**2), d5)),
    )


@inline
def _of_gradient(values: Any) -> tuple[Vector, ...]:
    """The polynomial with these four coefficients, at each point."""
    d0, d1, d2, d3 = values
    near_even, near_odd = fma(d2, NEAR**2, d0), fma(d3, NEAR**2, d1)
    far_even, far_odd = fma(d2, FAR**2, d0), fma(d3, FAR**2, d1)
    return (
        d0,
        fma(near_odd, NEAR, near_even),
        fma(near_odd, -NEAR, near_even),
        fma(far_odd, FAR, far_even),
        fma(far_odd, -FAR, far_even),
        d3,
    )


_transform_for = chooser({POINTS: _of_input, TILE: _of_gradient})


@kernel
def transform_tiles(
    images: Input, top: int, left: int, spectra: DenseOutput, side: Static, start: int, stop: int
) -> None:
    _, channels, height, width = images.shape
    zero, transform = splat(zero_of(images), LANES), _transform_for(side)
    # [column, row, lane], and then [row, column, lane].
    pixels = local_array(zero_of(images), (POINTS, POINTS, LANES))
    halfway = local_array(zero_of(images), (POINTS, POINTS, LANES))
    for tile in range(start, stop):
        line, column = divmod(tile, spectra.shape[3])
        image, row = divmod(line, spectra.shape[2])
        for channel in range(0, channels, LANES):
            for down in range(side):
                y = row * TILE - top + down
                for across in range(side):
                    x, pixel = column * TILE - left + across, zero
                    if 0 <= y < height and 0 <= x < width:
                        pixel = load_run(images, (image, channel, y, x), channels - channel, LANES)
                    store(pixels, (across, down, 0), pixel)
            for across in range(side):
                values = transform(load_fields(pixels, (across, 0, 0), side, LANES))
                for down in range(POINTS):
                    store(halfway, (down, across, 0), values[down])
            for down in range(POINTS):
                values = transform(load_fields(halfway, (down, 0, 0), side, LANES))
                for across in range(POINTS):
                    at = down * POINTS + across, image, row, column, channel
                    store_run(spectra, at, channels - channel, values[across], LANES)

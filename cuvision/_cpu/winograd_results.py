"""The products of spectra, back to tiles of results."""

from typing import Any

from cuvision._core.winograd import FAR, NEAR, POINTS, TILE
from cuvision._cpu.channels import load_run, store_run
from cuvision._cpu.jit import DenseInput, Output, inline, kernel
from cuvision._cpu.memory import load_fields, local_array, store, zero_of
from cuvision._cpu.simd import Vector, fma, minimum
from cuvision._cpu.winograd_spectra import LANES


@inline
def _transform(values: Any) -> tuple[Vector, ...]:
    """Result k is the sum of each value times its point to the power k."""
    m0, m1, m2, m3, m4, m5 = values
    near_even, near_odd, far_even, far_odd = m1 + m2, m1 - m2, m3 + m4, m3 - m4
    return (
        m0 + near_even + far_even,
        fma(near_odd, NEAR, far_odd * FAR),
        fma(near_even, NEAR**2, far_even * FAR**2),
        fma(near_odd, NEAR**3, fma(far_odd, FAR**3, m5)),
    )


@kernel
def winograd_results(spectra: DenseInput, out: Output) -> None:
    """From [36, tiles, C], fill channels-last `out`."""
    _, channels, height, width = out.shape
    # [column, row, lane], and then [row, column, lane].
    products = local_array(zero_of(out), (POINTS, POINTS, LANES))
    halfway = local_array(zero_of(out), (TILE, POINTS, LANES))
    for tile in range(spectra.shape[1]):
        line, column = divmod(tile, (width + TILE - 1) // TILE)
        image, row = divmod(line, (height + TILE - 1) // TILE)
        for channel in range(0, channels, LANES):
            for across in range(POINTS):
                for down in range(POINTS):
                    at = down * POINTS + across, tile, channel
                    product = load_run(spectra, at, channels - channel, LANES)
                    store(products, (across, down, 0), product)
                values = _transform(load_fields(products, (across, 0, 0), POINTS, LANES))
                for down in range(TILE):
                    store(halfway, (down, across, 0), values[down])
            for down in range(minimum(height - row * TILE, TILE)):
                values = _transform(load_fields(halfway, (down, 0, 0), POINTS, LANES))
                for across in range(TILE):
                    if column * TILE + across < width:
                        pixel = image, channel, row * TILE + down, column * TILE + across
                        store_run(out, pixel, channels - channel, values[across], LANES)

"""2-D grid sampling: taps are placed for a tile of locations, then the channels run over them.

Vectors hold channels where those are, or are worth making, adjacent in memory. Otherwise they
hold neighbouring locations of one channel.
"""

import functools

import numpy as np

from cuvision._core.dtypes import FLOAT32, Array, compute_dtype, is_half
from cuvision._core.images import flat_planes, result_shape
from cuvision._core.sampling import NEAREST, Sampling
from cuvision._cpu.arrays import converted, empty
from cuvision._cpu.channels import (
    TILE,
    is_worth_regrouping,
    load_channels,
    run_regrouped,
    vector_form,
    write_tile,
)
from cuvision._cpu.jit import Input, Output, Scalar, Static, inline, kernel
from cuvision._cpu.memory import (
    gather,
    gather_pairs,
    load,
    load_pairs,
    local_array,
    peek,
    store,
    store_first,
    zero_of,
)
from cuvision._cpu.simd import cast, fma, mask_bits, minimum, splat, where
from cuvision._cpu.taps import OUTSIDE, place_taps
from cuvision._cpu.threads import spread

LOCATIONS = 16  # to a vector
_EVERY_LOCATION = (1 << LOCATIONS) - 1


def grid_sample(images: Array, grid: Array, sampling: Sampling, channels_last: bool) -> Array:
    batch, channels, height, width = images.shape
    result = empty(result_shape(batch, channels, *grid.shape[1:3], channels_last), images.dtype)
    if result.size == 0:
        return result
    out = flat_planes(result, channels_last)
    real = compute_dtype(images.dtype)
    if not (real == FLOAT32 and is_half(grid.dtype)):
        grid = converted(grid, real)
    tiles = -(-out.shape[2] // TILE)
    taps = sampling.taps

    def by_channels(slab: Array, first_image: int, chosen: slice, start: int, stop: int) -> None:
        _sample_channels(
            slab, first_image, grid, sampling, start, stop, out[:, chosen],
            _offset_type(slab), taps, *vector_form(slab),
        )  # fmt: skip

    def by_locations(start: int, stop: int) -> None:
        _sample_locations(images, grid, sampling, start, stop, out, _offset_type(images), taps)

    reads = out.shape[2] * taps * taps
    cost = batch * reads * (0.15 * channels + 0.5)
    if is_worth_regrouping(images, reads / (height * width)):
        run_regrouped(images, range(0, (batch + 1) * tiles, tiles), cost, by_channels)
    elif channels > 1 and (channels_last or images.strides[1] == images.itemsize):
        spread(functools.partial(by_channels, images, 0, slice(None)), 0, batch * tiles, cost)
    else:
        spread(by_locations, 0, batch * tiles, cost)
    return result


def _offset_type(images: Array) -> np.int32 | np.int64:
    """A zero wide enough for offsets within a plane, and for positions over two reflections."""
    _, _, height, width = images.shape
    reach = height * (abs(images.strides[2]) or 4) + width * (abs(images.strides[3]) or 4)
    return np.int32(0) if reach < 2**30 else np.int64(0)


@inline
def _place_tile(
    images: Array, grid: Array, sampling: Sampling, tile: int, tables: tuple[Array, Array], taps: int
) -> tuple[int, int, int]:
    """Fill `tables` for a tile, counted through the batch. Return its image, start and length."""
    _, rows, columns, _ = grid.shape
    image_step, row_step, column_step, axis_step = grid.strides
    tiles = (rows * columns + TILE - 1) // TILE
    image = tile // tiles
    first = (tile - image * tiles) * TILE
    length = minimum(rows * columns - first, TILE)

    points = local_array(zero_of(images), (2, TILE))
    is_dense = axis_step == grid.itemsize and column_step == 2 * axis_step
    if length == TILE and is_dense and (rows == 1 or row_step == columns * column_step):
        for location in range(0, TILE, LOCATIONS):
            at = image * image_step + (first + location) * column_step
            x, y = load_pairs(grid, at, LOCATIONS)
            store(points, (0, location), y)
            store(points, (1, location), x)
    else:
        row = first // columns
        column = first - row * columns
        for location in range((length + LOCATIONS - 1) & -LOCATIONS):
            store(points, (0, location), peek(grid, (image, row, column, 1)))
            store(points, (1, location), peek(grid, (image, row, column, 0)))
            if location + 1 < length:  # the last location fills up its vector
                row, column = (row + 1, 0) if column + 1 == columns else (row, column + 1)

    for axis in range(2):
        pixels = (images.shape[2 + axis], images.strides[2 + axis])
        for location in range(0, length, LOCATIONS):
            coordinate = load(points, (axis, location), LOCATIONS)
            place_taps(coordinate, pixels, sampling, tables, (axis, location), taps)
    return image, first, length


@kernel
def _sample_channels(
    images: Input,
    first_image: int,
    grid: Input,
    sampling: Sampling,
    start: int,
    stop: int,
    out: Output,
    offset_type: Scalar,
    taps: Static,
    lanes: Static,
    form: Static,
) -> None:
    """Sample tiles [start, stop) from `images`, a slab that starts at `first_image`."""
    zero = zero_of(images)
    offsets = local_array(offset_type, (2, taps, TILE))
    weights = local_array(zero, (2, taps, TILE))
    results = local_array(zero, (TILE, lanes))
    channels = images.shape[1]
    for tile in range(start, stop):
        image, first, length = _place_tile(images, grid, sampling, tile, (offsets, weights), taps)
        for channel in range(0, channels, lanes):
            count = minimum(channels - channel, lanes)
            source = (image - first_image) * images.strides[0] + channel * images.strides[1]
            for location in range(length):
                total = splat(zero, lanes)
                for y in range(taps):
                    line = peek(offsets, (0, y, location))
                    across = splat(zero, lanes)
                    for x in range(taps):
                        column = peek(offsets, (1, x, location))
                        pixel = splat(zero, lanes)
                        if not (line | column) & OUTSIDE:
                            pixel = load_channels(images, source + line + column, count, lanes, form)
                        across = fma(pixel, peek(weights, (1, x, location)), across)
                    total = fma(across, peek(weights, (0, y, location)), total)
                store(results, (location, 0), total)
            target = image * out.strides[0] + channel * out.strides[1] + first * out.strides[2]
            write_tile(results, (length, count), out, target, lanes)


@kernel
def _sample_locations(
    images: Input,
    grid: Input,
    sampling: Sampling,
    start: int,
    stop: int,
    out: Output,
    offset_type: Scalar,
    taps: Static,
) -> None:
    """Sample tiles [start, stop) into a result whose locations are adjacent."""
    zero = zero_of(images)
    offsets = local_array(offset_type, (2, taps, TILE))
    weights = local_array(zero, (2, taps, TILE))
    for tile in range(start, stop):
        image, first, length = _place_tile(images, grid, sampling, tile, (offsets, weights), taps)
        for location in range(0, length, LOCATIONS):
            # Away from the edges, each row's taps are adjacent and are read two at a time.
            leftmost = load(offsets, (1, 0, location), LOCATIONS)
            regular = leftmost != OUTSIDE
            for tap in range(taps):
                columns = load(offsets, (1, tap, location), LOCATIONS)
                regular = regular & (columns == leftmost + tap * images.itemsize)
                regular = regular & (load(offsets, (0, tap, location), LOCATIONS) != OUTSIDE)
            in_pairs = taps != NEAREST and mask_bits(regular) == _EVERY_LOCATION

            for channel in range(images.shape[1]):
                source = image * images.strides[0] + channel * images.strides[1]
                total = splat(zero, LOCATIONS)
                for y in range(taps):
                    lines = load(offsets, (0, y, location), LOCATIONS)
                    across = splat(zero, LOCATIONS)
                    if in_pairs:
                        for x in range(0, taps, 2):
                            left, right = gather_pairs(images, source + x * images.itemsize, lines + leftmost)
                            across = fma(left, load(weights, (1, x, location), LOCATIONS), across)
                            across = fma(right, load(weights, (1, x + 1, location), LOCATIONS), across)
                    else:
                        for x in range(taps):
                            columns = load(offsets, (1, x, location), LOCATIONS)
                            inside = ((lines | columns) & OUTSIDE) == 0
                            pixels = splat(zero, LOCATIONS)
                            if mask_bits(inside):
                                pixels = gather(images, source, where(inside, lines + columns, 0))
                            weight = load(weights, (1, x, location), LOCATIONS)
                            across = fma(where(inside, pixels, 0), weight, across)
                    total = fma(across, load(weights, (0, y, location), LOCATIONS), total)
                if length - location >= LOCATIONS:
                    store(out, (image, channel, first + location), total)
                else:
                    store_first(out, (image, channel, first + location), length - location, total)

"""Walking a result's locations in tiles, and finding the coordinates that each one samples.

A tile is a run of up to `TILE` locations in one row. Tiles are counted through the batch.
"""

from typing import TypeAlias

import numpy as np

from cuvision._core.batches import joined
from cuvision._core.devices import broadcast_to
from cuvision._core.dtypes import Array
from cuvision._core.matrices import LEAST_DIVISOR
from cuvision._core.sampling import ZEROS, Sampling
from cuvision._cpu.channels import TILE
from cuvision._cpu.interleaved import load_interleaved, store_interleaved
from cuvision._cpu.jit import chooser, inline
from cuvision._cpu.memory import load, load_fields, local_array, peek, prefetch, store, zero_of
from cuvision._cpu.simd import cast, every, fma, lane_numbers, maximum, minimum, splat, where
from cuvision._cpu.taps import (
    LEAD,
    LOCATIONS,
    SIZE,
    STEP,
    Tables,
    is_beyond,
    is_clear,
    place_clear_taps,
    place_taps,
    position_of,
    to_pixels,
)

# Where coordinates come from: an [N, rows, columns, dims] grid, or [N, 9] matrices.
GRID, MATRICES = range(2)

Tile: TypeAlias = tuple[int, int, int, int]  # its image, row, first column and length

PROBE_SPACING = TILE // LOCATIONS
# Far enough to pass the rows that bicubic taps have already brought in. On a turned 1080p image,
# 2 took twice as long, and 6 gained nothing.
_ROWS_AHEAD = 4
_FEW_ROWS = 16  # so many tiles take less time than joining them


def in_long_rows(grid: Array, planes: Array) -> tuple[Array, Array]:
    """A grid for each image of [N, C, rows, columns] planes, with short rows joined in both."""
    if planes.shape[3] < TILE // 2 and planes.shape[2] > _FEW_ROWS:
        points, values = joined(grid, 1), joined(planes, 2)
        if points is not None and values is not None:
            grid, planes = points[:, None], values[:, :, None]
    return broadcast_to(grid, (len(planes), *grid.shape[1:])), planes


def tiles_in(planes: Array) -> int:
    """How many tiles each image of [N, C, rows, columns] has."""
    return int(planes.shape[2] * -(-planes.shape[3] // TILE))


@inline
def tile_at(number: int, rows: int, columns: int) -> Tile:
    across = (columns + TILE - 1) // TILE
    line = number // across
    image = line // rows
    first = (number - line * across) * TILE
    return image, line - image * rows, first, minimum(columns - first, TILE)


@inline
def read_grid(grid: Array, tile: Tile, spacing: int, points: Array, dims: int) -> None:
    """Fill [axis, location] `points` from every `spacing`-th column, in whole vectors."""
    image, row, first, length = tile
    image_step, row_step, column_step, axis_step = grid.strides
    start = image * image_step + row * row_step + first * column_step
    step, whole = spacing * column_step, length & -LOCATIONS
    if spacing == 1 and axis_step == grid.itemsize and step == dims * axis_step:
        later = start + _ROWS_AHEAD * row_step + 2 * TILE * step  # where probes will be read
        for at in range(0, whole, LOCATIONS):
            prefetch(grid, later + at * step)
            prefetch(grid, later + (at + LOCATIONS // 2) * step)
            coordinates = load_interleaved(grid, start + at * step, dims, LOCATIONS)
            for axis in range(dims):
                store(points, (axis, at), coordinates[axis])
    elif spacing == 1 and step == grid.itemsize:
        for axis in range(dims):
            for at in range(0, whole, LOCATIONS):
                store(
                    points, (axis, at), load(grid, start + axis * axis_step + at * step, LOCATIONS)
                )
    else:
        whole = 0
    for at in range(whole, (length + LOCATIONS - 1) & -LOCATIONS):
        location = start + minimum(at, length - 1) * step  # the last one fills up its vector
        for axis in range(dims):
            store(points, (axis, at), peek(grid, location + axis * axis_step))


@inline
def _project(matrices: Array, tile: Tile, spacing: int, points: Array, dims: int) -> None:
    """As `read_grid`, for the grid that the image's matrix stands for."""
    image, row, first, length = tile
    zero = zero_of(points)
    y = cast(row, zero)
    slope_x = peek(matrices, (image, 0))
    start_x = fma(peek(matrices, (image, 1)), y, peek(matrices, (image, 2)))
    slope_y = peek(matrices, (image, 3))
    start_y = fma(peek(matrices, (image, 4)), y, peek(matrices, (image, 5)))
    slope_w = peek(matrices, (image, 6))
    start_w = fma(peek(matrices, (image, 7)), y, peek(matrices, (image, 8)))
    steps = cast(lane_numbers(LOCATIONS), zero) * spacing
    for at in range(0, length, LOCATIONS):
        x = steps + (first + at * spacing)
        across, down = fma(x, slope_x, start_x), fma(x, slope_y, start_y)
        if slope_w != 0 or start_w != 1:
            divisor = fma(x, slope_w, start_w)
            divisor = where(divisor == 0, LEAST_DIVISOR, divisor)
            across, down = across / divisor, down / divisor
        store(points, (0, at), across)
        store(points, (1, at), down)


_reader_for = chooser({GRID: read_grid, MATRICES: _project})


@inline
def place_tile(
    points: Array,
    length: int,
    axes: Array,
    sampling: Sampling,
    tables: Tables,
    dims: int,
    taps: int,
    is_lean: bool,
) -> tuple[int, int]:
    """Fill the tables for a tile's `points`. Return a bit for each vector that nears an edge.

    If `is_lean`, the other vectors get only their first tap's offset, summed over the axes, in the
    place of x's. Vectors wholly in the fill then get nothing, and a bit in the second result.
    """
    offsets, weights = tables
    positions = local_array(zero_of(points), (dims, LOCATIONS))
    edges = blanks = 0
    for at in range(0, length, LOCATIONS):
        is_inner = lane_numbers(LOCATIONS) >= 0
        for axis in range(dims):
            coordinate = load(points, (axis, at), LOCATIONS)
            position = position_of(coordinate, peek(axes, (axis, SIZE)), sampling, taps)
            store(positions, (axis, 0), position)
            is_inner &= is_clear(position, axes, axis, taps)
        if not every(is_inner):
            edges |= 1 << at // LOCATIONS
            continue
        corners = splat(zero_of(axes), LOCATIONS)
        for axis in range(dims):
            position = load(positions, (axis, 0), LOCATIONS)
            first = place_clear_taps(position, axes, weights, (axis, at), taps)
            corners += first
            for tap in range(0 if is_lean else taps):
                store(offsets, (axis, tap, at), first + tap * peek(axes, (axis, STEP)))
        if is_lean:
            store(offsets, (0, 0, at), corners)

    for at in range(0, length if edges else 0, LOCATIONS):
        if edges >> at // LOCATIONS & 1:
            is_number, is_outside = lane_numbers(LOCATIONS) >= 0, lane_numbers(LOCATIONS) < 0
            for axis in range(dims):
                size = peek(axes, (axis, SIZE))
                position = position_of(load(points, (axis, at), LOCATIONS), size, sampling, taps)
                store(positions, (axis, 0), position)
                is_number &= position == position
                is_outside = is_outside | is_beyond(position, size, taps)
            if is_lean and sampling.padding == ZEROS and every(is_number & is_outside):
                blanks |= 1 << at // LOCATIONS
                continue
            for axis in range(dims):
                position = load(positions, (axis, 0), LOCATIONS)
                place_taps(position, axes, sampling, tables, (axis, at), taps)
    return edges, blanks


@inline
def read_tile_points(
    source: Array,
    tile: Tile,
    rows: int,
    axes: Array,
    sampling: Sampling,
    points: Array,
    probes: Array,
    kind: int,
    dims: int,
) -> None:
    """Fill `points` for a tile, and `probes` with offsets for kernels to prefetch.

    Those are of the pixels that every `PROBE_SPACING`-th location samples a few rows below. A
    turned grid crosses an image diagonally, which no hardware prefetcher follows, and waiting for
    those lines took half the time.
    """
    image, row, first, length = tile
    count = (length + PROBE_SPACING - 1) // PROBE_SPACING
    ahead = image, minimum(row + _ROWS_AHEAD, rows - 1), first, count
    # Literal spacings would each compile a reader of their own.
    _reader_for(kind)(source, ahead, np.int64(PROBE_SPACING), points, dims)
    offsets = splat(zero_of(probes), LOCATIONS)
    for axis in range(dims):
        size = peek(axes, (axis, SIZE))
        position = to_pixels(load(points, (axis, 0), LOCATIONS), size, sampling)
        pixel = cast(minimum(maximum(position, 0), size - 1), offsets)
        offsets += pixel * peek(axes, (axis, STEP)) + peek(axes, (axis, LEAD))
    store(probes, (0,), offsets)
    _reader_for(kind)(source, tile, np.int64(1), points, dims)


@inline
def prefetch_probes(images: Array, origin: int, probes: Array, at: int) -> None:
    """For the vector of locations from `at` on. One row alone misses lines of a noisy grid."""
    for probe in range(LOCATIONS // PROBE_SPACING):
        pixel = origin + peek(probes, (at // PROBE_SPACING + probe,))
        prefetch(images, pixel)
        prefetch(images, pixel + images.strides[-2])


@inline
def start_of(planes: Array, tile: Tile, channel: int) -> int:
    """The byte at which a tile starts in [N, C, rows, columns] planes."""
    image, row, first, _ = tile
    image_step, channel_step, row_step, column_step = planes.strides
    return int(image * image_step + channel * channel_step + row * row_step + first * column_step)


@inline
def write_locations(results: Array, count: int, out: Array, at: int, channels: int) -> None:
    """Write up to `count` locations of [channels, LOCATIONS] from byte `at` of [N, C, H, W]."""
    _, channel_step, _, column_step = out.strides
    is_whole = count >= LOCATIONS
    if is_whole and column_step == out.itemsize:
        for channel in range(channels):
            vector = load(results, (channel, 0), LOCATIONS)
            store(out, at + channel * channel_step, cast(vector, zero_of(out)))
    elif is_whole and channel_step == out.itemsize and column_step == channels * channel_step:
        store_interleaved(out, at, load_fields(results, (0, 0), channels, LOCATIONS))
    else:
        for location in range(minimum(count, LOCATIONS)):
            for channel in range(channels):
                value = peek(results, (channel, location))
                store(out, at + channel * channel_step + location * column_step, value)

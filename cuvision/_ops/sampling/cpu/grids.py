"""Walking a result's locations in tiles, and finding the coordinates that each location samples.

A tile is up to `TILE` consecutive locations of one row. Tiles are numbered across the whole batch.
"""

from typing import NamedTuple, TypeAlias

from cuvision._core.batch_views import merge_axes
from cuvision._core.devices import broadcast_to
from cuvision._core.dtypes import Array
from cuvision._core.matrices import MIN_DIVISOR
from cuvision._cpu.channel_vectors import TILE
from cuvision._cpu.jit import DenseInput, Input, as_int64, chooser, inline
from cuvision._cpu.simd.interleaved import load_interleaved, store_interleaved
from cuvision._cpu.simd.memory import (
    load,
    load_fields,
    load_scalar,
    local_array,
    prefetch,
    store,
    zero_of,
)
from cuvision._cpu.simd.vectors import (
    all_lanes,
    cast,
    fma,
    lane_numbers,
    maximum,
    minimum,
    splat,
    where,
)
from cuvision._ops.sampling.cpu.taps import (
    BASE,
    LOCATIONS,
    SIZE,
    STEP,
    TapTables,
    all_taps_outside,
    is_interior,
    place_interior_taps,
    place_taps,
    position_of,
    to_pixels,
)
from cuvision._ops.sampling.modes import ZEROS, Sampling

# Where coordinates come from: an [N, rows, columns, dims] grid, or [N, 9] matrices.
GRID, MATRICES = range(2)

Tile: TypeAlias = tuple[int, int, int, int]  # its image, row, first column and length

LOOKAHEAD_SPACING = TILE // LOCATIONS  # so that one vector of lookahead offsets covers a tile
# How far ahead to prefetch: past the rows that bicubic taps have already loaded. On a rotated 1080p
# image, 2 rows took twice as long, and 6 rows were no faster.
_ROWS_AHEAD = 4
_FEW_ROWS = 16  # up to this many short rows, joining them costs more than it saves


class SamplingGeometry(NamedTuple):
    """Where the coordinates come from, and how they become taps in the images."""

    source: Input  # a grid or matrices
    axes: DenseInput  # the images' axes, from `describe_axes`
    sampling: Sampling


def join_short_rows(grid: Array, planes: Array) -> tuple[Array, Array]:
    """Join short rows into one, in both a grid and its [N, C, rows, columns] `planes`.

    Longer rows give fuller tiles. Rows are not joined if that would need a copy. The grid is also
    broadcast to the batch.
    """
    if planes.shape[3] < TILE // 2 and len(planes) * planes.shape[2] > _FEW_ROWS:
        points, values = merge_axes(grid, 1), merge_axes(planes, 2)
        if points is not None and values is not None:
            grid, planes = points[:, None], values[:, :, None]
    return broadcast_to(grid, (len(planes), *grid.shape[1:])), planes


def tiles_per_image(planes: Array) -> int:
    """How many tiles each image of [N, C, rows, columns] has."""
    return int(planes.shape[2] * -(-planes.shape[3] // TILE))


@inline
def tile_at(number: int, rows: int, columns: int) -> Tile:
    """The tile with this number, for images of `rows` by `columns` locations."""
    tiles_per_row = (columns + TILE - 1) // TILE
    batch_row = number // tiles_per_row
    image = batch_row // rows
    first = (number - batch_row * tiles_per_row) * TILE
    return image, batch_row - image * rows, first, minimum(columns - first, TILE)


@inline
def read_grid(grid: Array, tile: Tile, spacing: int, points: Array, dims: int) -> None:
    """Fill [axis, location] `points` from every `spacing`-th column of a tile of the grid.

    `points` is padded to whole vectors with the last location.
    """
    image, row, first, length = tile
    image_step, row_step, column_step, axis_step = grid.strides
    start = image * image_step + row * row_step + first * column_step
    step, whole = spacing * column_step, length & -LOCATIONS
    if spacing == 1 and axis_step == grid.itemsize and step == dims * axis_step:
        later = start + _ROWS_AHEAD * row_step + 2 * TILE * step  # for the lookahead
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
        location = start + minimum(at, length - 1) * step
        for axis in range(dims):
            store(points, (axis, at), load_scalar(grid, location + axis * axis_step))


@inline
def project(matrices: Array, tile: Tile, spacing: int, points: Array, dims: int) -> None:
    """As `read_grid`, but computing each coordinate as the image's matrix times (x, y, 1)."""
    image, row, first, length = tile
    zero = zero_of(points)
    y = cast(row, zero)
    slope_x = load_scalar(matrices, (image, 0))
    start_x = fma(load_scalar(matrices, (image, 1)), y, load_scalar(matrices, (image, 2)))
    slope_y = load_scalar(matrices, (image, 3))
    start_y = fma(load_scalar(matrices, (image, 4)), y, load_scalar(matrices, (image, 5)))
    slope_w = load_scalar(matrices, (image, 6))
    start_w = fma(load_scalar(matrices, (image, 7)), y, load_scalar(matrices, (image, 8)))
    steps = cast(lane_numbers(LOCATIONS), zero) * spacing
    for at in range(0, length, LOCATIONS):
        x = steps + (first + at * spacing)
        mapped_x, mapped_y = fma(x, slope_x, start_x), fma(x, slope_y, start_y)
        if slope_w != 0 or start_w != 1:
            divisor = fma(x, slope_w, start_w)
            divisor = where(divisor == 0, MIN_DIVISOR, divisor)
            mapped_x, mapped_y = mapped_x / divisor, mapped_y / divisor
        store(points, (0, at), mapped_x)
        store(points, (1, at), mapped_y)


_reader_for = chooser({GRID: read_grid, MATRICES: project})


@inline
def place_tile(
    points: Array,
    length: int,
    axes: Array,
    sampling: Sampling,
    tables: TapTables,
    dims: int,
    taps: int,
    corner_only: bool,
) -> tuple[int, int]:
    """Fill the tap tables for a tile's `points`, and return two masks with a bit per vector.

    The edge mask marks the vectors that are not wholly interior. The fill mask is 0 unless
    `corner_only`.

    With `corner_only`, an interior vector gets only one offset: that of its first tap, summed over
    the axes and stored at ``offsets[0, 0]``. A vector wholly in the fill gets no taps, and is
    marked in the fill mask.
    """
    offsets, weights = tables
    positions = local_array(zero_of(points), (dims, LOCATIONS))
    edge_mask = fill_mask = 0
    for at in range(0, length, LOCATIONS):
        is_inside = lane_numbers(LOCATIONS) >= 0
        for axis in range(dims):
            coordinate = load(points, (axis, at), LOCATIONS)
            position = position_of(coordinate, load_scalar(axes, (axis, SIZE)), sampling, taps)
            store(positions, (axis, 0), position)
            is_inside &= is_interior(position, axes, axis, taps)
        if not all_lanes(is_inside):
            edge_mask |= 1 << at // LOCATIONS
            continue
        corners = splat(zero_of(axes), LOCATIONS)
        for axis in range(dims):
            position = load(positions, (axis, 0), LOCATIONS)
            first = place_interior_taps(position, axes, weights, (axis, at), taps)
            corners += first
            for tap in range(0 if corner_only else taps):
                store(offsets, (axis, tap, at), first + tap * load_scalar(axes, (axis, STEP)))
        if corner_only:
            store(offsets, (0, 0, at), corners)

    for at in range(0, length if edge_mask else 0, LOCATIONS):
        if edge_mask >> at // LOCATIONS & 1:
            is_number, is_outside = lane_numbers(LOCATIONS) >= 0, lane_numbers(LOCATIONS) < 0
            for axis in range(dims):
                size = load_scalar(axes, (axis, SIZE))
                position = position_of(load(points, (axis, at), LOCATIONS), size, sampling, taps)
                store(positions, (axis, 0), position)
                is_number &= position == position
                is_outside = is_outside | all_taps_outside(position, size, taps)
            if corner_only and sampling.padding == ZEROS and all_lanes(is_number & is_outside):
                fill_mask |= 1 << at // LOCATIONS
                continue
            for axis in range(dims):
                position = load(positions, (axis, 0), LOCATIONS)
                place_taps(position, axes, sampling, tables, (axis, at), taps)
    return edge_mask, fill_mask


@inline
def read_tile_points(
    source: Array,
    tile: Tile,
    rows: int,
    axes: Array,
    sampling: Sampling,
    points: Array,
    lookahead: Array,
    source_kind: int,
    dims: int,
) -> None:
    """Fill `points` with a tile's coordinates, and `lookahead` with offsets to prefetch.

    `lookahead` points to the pixels that will be sampled a few rows below, at every
    `LOOKAHEAD_SPACING`-th location. A rotated grid crosses an image diagonally, which no hardware
    prefetcher follows. Without prefetching, half of the run time goes to cache misses.
    """
    image, row, first, length = tile
    count = (length + LOOKAHEAD_SPACING - 1) // LOOKAHEAD_SPACING
    ahead = image, minimum(row + _ROWS_AHEAD, rows - 1), first, count
    _reader_for(source_kind)(source, ahead, as_int64(LOOKAHEAD_SPACING), points, dims)
    offsets = splat(zero_of(lookahead), LOCATIONS)
    for axis in range(dims):
        size = load_scalar(axes, (axis, SIZE))
        position = to_pixels(load(points, (axis, 0), LOCATIONS), size, sampling)
        pixel = cast(minimum(maximum(position, 0), size - 1), offsets)
        offsets += pixel * load_scalar(axes, (axis, STEP)) + load_scalar(axes, (axis, BASE))
    store(lookahead, (0,), offsets)
    _reader_for(source_kind)(source, tile, as_int64(1), points, dims)


@inline
def prefetch_lookahead(images: Array, origin: int, lookahead: Array, at: int) -> None:
    """Prefetch the lookahead pixels of the vector of locations that starts at `at`.

    The pixel below each one is prefetched too, because a noisy grid strays from a single row.
    """
    for entry in range(LOCATIONS // LOOKAHEAD_SPACING):
        pixel = origin + load_scalar(lookahead, (at // LOOKAHEAD_SPACING + entry,))
        prefetch(images, pixel)
        prefetch(images, pixel + images.strides[-2])


@inline
def tile_offset(planes: Array, tile: Tile, channel: int) -> int:
    """The byte offset of a tile's first location in one channel of [N, C, rows, columns]."""
    image, row, first, _ = tile
    image_step, channel_step, row_step, column_step = planes.strides
    return int(image * image_step + channel * channel_step + row * row_step + first * column_step)


@inline
def write_locations(results: Array, count: int, out: Array, at: int, channels: int) -> None:
    """Write up to `count` locations of [channels, LOCATIONS] `results` to [N, C, H, W] `out`.

    `at` is the byte offset of the first location in `out`.
    """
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
                value = load_scalar(results, (channel, location))
                store(out, at + channel * channel_step + location * column_step, value)

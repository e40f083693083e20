"""Walking an [N, H, W, 2] grid in tiles: runs of `TILE` locations, counted through the batch."""

from cuvision._core.dtypes import Array
from cuvision._core.sampling import Sampling
from cuvision._cpu.channels import TILE
from cuvision._cpu.jit import inline
from cuvision._cpu.memory import gather, load, local_array, peek, prefetch, store, zero_of
from cuvision._cpu.simd import cast, lane_numbers, maximum, minimum, splat, unzip
from cuvision._cpu.taps import place_taps

LOCATIONS = 16  # to a vector
PROBE_SPACING = TILE // LOCATIONS

_COORDINATES = 2 * LOCATIONS
# Far enough to pass the rows that bicubic taps have already brought in. On a turned 1080p image,
# 2 and 8 were both a tenth slower.
_ROWS_AHEAD = 4


@inline
def place_tile(
    images: Array,
    grid: Array,
    sampling: Sampling,
    tile: int,
    tables: tuple[Array, Array],
    taps: int,
) -> tuple[int, int, int, int]:
    """Fill the `tables` of `place_taps` for a tile.

    Return its image, first location and length, and a bit for each vector that nears an edge.
    """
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
            x, y = unzip(load(grid, at, _COORDINATES), 2)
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

    edges = 0
    for axis in range(2):
        pixels = (images.shape[2 + axis], images.strides[2 + axis])
        for location in range(0, length, LOCATIONS):
            coordinate = load(points, (axis, location), LOCATIONS)
            if not place_taps(coordinate, pixels, sampling, tables, (axis, location), taps):
                edges |= 1 << location // LOCATIONS
    return image, first, length, edges


@inline
def look_ahead(images: Array, grid: Array, image: int, first: int, probes: Array) -> int:
    """Find the pixels that the grid points at a few rows below a tile, for kernels to prefetch.

    A turned grid crosses an image diagonally, which no hardware prefetcher follows, and waiting
    for those lines took half the time. `probes` gets an offset for every `PROBE_SPACING`
    locations. The result is for `prefetch_grid`.
    """
    _, rows, columns, _ = grid.shape
    image_step, row_step, column_step, axis_step = grid.strides
    row = first // columns
    column = first - row * columns
    start = image * image_step + minimum(row + _ROWS_AHEAD, rows - 1) * row_step
    shifts = minimum(lane_numbers(LOCATIONS) * PROBE_SPACING + column, columns - 1) * column_step
    offsets = splat(zero_of(probes), LOCATIONS)
    for axis in range(2):
        coordinate = gather(grid, start + (1 - axis) * axis_step, shifts, 1)
        position = (minimum(maximum(coordinate, -1), 1) + 1) * (images.shape[2 + axis] / 2)
        offsets += cast(position, offsets) * images.strides[2 + axis]
    store(probes, (0,), offsets)
    return int(start + (column + 2 * TILE) * column_step)


@inline
def prefetch_grid(grid: Array, later: int, location: int) -> None:
    """Fetch part of what `look_ahead` will read two tiles from now."""
    prefetch(grid, later + location * grid.strides[2])

"""The gradient of `grid_sample`'s grid. A task owns some tiles, in every image that uses them.

Gradient times pixel is summed over the channels for each tap, and only then multiplied by the
derivatives of the taps' weights.
"""

import functools
from typing import NamedTuple, TypeAlias

from cuvision._core.devices import new_result
from cuvision._core.dtypes import Array, compute_dtype_for
from cuvision._cpu.channel_vectors import TILE, channel_load_kind, read_tile
from cuvision._cpu.jit import DenseInput, Input, Output, Static, chooser, inline, kernel
from cuvision._cpu.simd.memory import (
    clear,
    load,
    load_first,
    load_scalar,
    local_array,
    prefetch,
    store,
    zero_of,
)
from cuvision._cpu.simd.vectors import Vector, fma, minimum, splat, where
from cuvision._cpu.threads import parallel_for
from cuvision._ops.sampling.cpu.channel_taps import dot_taps
from cuvision._ops.sampling.cpu.grids import (
    GRID,
    SamplingGeometry,
    Tile,
    join_short_rows,
    place_tile,
    prefetch_lookahead,
    read_tile_points,
    tile_at,
    tile_offset,
    tiles_per_image,
    write_locations,
)
from cuvision._ops.sampling.cpu.location_taps import (
    FEW_CHANNELS,
    read_row,
    read_tap,
    row_overread,
)
from cuvision._ops.sampling.cpu.taps import (
    LOCATIONS,
    SIZE,
    describe_axes,
    lowest_address,
    place_slopes,
)
from cuvision._ops.sampling.modes import Sampling
from cuvision._ops.sampling.pixel_transform import FILL, PixelTransform, host_table

# The taps' offsets, the two masks from `place_tile`, and the lookahead offsets.
PlacedTile: TypeAlias = tuple[Array, int, int, Array]


class DotOperands(NamedTuple):
    """The inputs to the dot products of gradient and pixel."""

    grads: Input  # [N, C, rows, columns]
    images: Input
    transform: DenseInput  # from `host_table`; pixels outside the image take its fill


def grid_sample_backward_grid(
    grads: Array, images: Array, grid: Array, sampling: Sampling, transform: PixelTransform
) -> Array:
    """The grid's gradient in the compute type, from [N, C, rows, columns] `grads`."""
    (batch, channels), size = images.shape[:2], images.shape[2:]
    compute_dtype = compute_dtype_for(images.dtype)
    gradient = new_result(grads, grid.shape, compute_dtype)
    grid, grads = join_short_rows(grid, grads)
    out = gradient.reshape(-1, *grid.shape[1:]).transpose(0, 3, 1, 2)
    by_channels = channels > FEW_CHANNELS and images.strides[1] == images.itemsize
    overread = 0 if by_channels else row_overread(images, sampling.taps)
    lanes, form = channel_load_kind(images) if by_channels else (LOCATIONS, 0)
    operands = DotOperands(grads, images, host_table(transform, channels, compute_dtype))
    geometry = SamplingGeometry(grid, describe_axes(size, images.strides[2:], overread), sampling)
    variant = by_channels, len(size), sampling.taps, lanes, form
    work = functools.partial(_differentiate_tiles, operands, geometry, out, *variant)
    reads = batch * grads.shape[2] * grads.shape[3] * sampling.taps ** len(size)
    parallel_for(work, 0, len(out) * tiles_per_image(grads), reads * (0.3 * channels + 1))
    return gradient


@inline
def _dot_channels(
    operands: DotOperands,
    tile: Tile,
    origin: int,
    placed: PlacedTile,
    dots: Array,
    dims: int,
    taps: int,
    lanes: int,
    form: int,
) -> None:
    """Add one image's sums over channels of gradient times pixel to [z, y, x, location] `dots`."""
    grads, images, transform = operands
    values = local_array(zero_of(dots), (TILE, lanes))
    for channel in range(0, grads.shape[1], lanes):
        count = minimum(grads.shape[1] - channel, lanes)
        read_tile(grads, tile_offset(grads, tile, channel), (tile[3], count), values, lanes)
        source = images, origin + channel * images.strides[1], (count, images.strides[1])
        fill = load_first(transform, (FILL, channel), count, lanes)
        for location in range(tile[3]):
            grad = load(values, (location, 0), lanes)
            dot_taps(source, (grad, fill), placed[0], location, dots, dims, taps, lanes, form)


@inline
def _dot_locations(
    operands: DotOperands,
    tile: Tile,
    origin: int,
    placed: PlacedTile,
    dots: Array,
    dims: int,
    taps: int,
    lanes: int,
    form: int,
) -> None:
    """As `_dot_channels`, with vectors along the locations, one channel at a time."""
    grads, images, transform = operands
    offsets, edge_mask, fill_mask, lookahead = placed
    values = local_array(zero_of(dots), (LOCATIONS,))
    clear(values)
    for channel in range(grads.shape[1]):
        source = images, origin + channel * images.strides[1]
        start = tile_offset(grads, tile, channel)
        fill = splat(load_scalar(transform, (FILL, channel)), LOCATIONS)
        for at in range(0, tile[3], LOCATIONS):
            if fill_mask >> at // LOCATIONS & 1:
                continue
            prefetch_lookahead(images, source[1], lookahead, at)
            prefetch(grads, start + (at + TILE) * grads.strides[3])
            if tile[3] - at >= LOCATIONS and grads.strides[3] == grads.itemsize:
                grad = load(grads, start + at * grads.itemsize, LOCATIONS)
            else:
                for lane in range(minimum(tile[3] - at, LOCATIONS)):
                    store(
                        values, (lane,), load_scalar(grads, start + (at + lane) * grads.strides[3])
                    )
                grad = load(values, (0,), LOCATIONS)
            for z in range(taps if dims == 3 else 1):
                for y in range(taps):
                    if edge_mask >> at // LOCATIONS & 1:
                        for x in range(taps):
                            pixels = read_tap(source, offsets, at, (z, y, x), fill, dims)
                            _add_product(dots, (z, y, x, at), pixels, grad)
                    else:
                        for x, pixels in enumerate(read_row(source, offsets, at, (z, y), taps)):
                            _add_product(dots, (z, y, x, at), pixels, grad)


@inline
def _add_product(dots: Array, at: tuple[int, int, int, int], pixels: Vector, grad: Vector) -> None:
    store(dots, at, fma(pixels, grad, load(dots, at, LOCATIONS)))


_dot_products_for = chooser({0: _dot_locations, 1: _dot_channels})


@inline
def _derivative(
    dots: Array, weights: Array, slopes: Array, at: int, axis: int, dims: int, taps: int
) -> Vector:
    """The derivative by position along `axis`: the sum over taps of `dots` times weights.

    Along `axis`, the slopes take the place of the weights.
    """
    total = zero = splat(zero_of(dots), LOCATIONS)
    for z in range(taps if dims == 3 else 1):
        plane = zero
        for y in range(taps):
            line = zero
            for x in range(taps):
                factor = load(slopes if axis == 0 else weights, (0, x, at), LOCATIONS)
                line = fma(load(dots, (z, y, x, at), LOCATIONS), factor, line)
            plane = fma(line, load(slopes if axis == 1 else weights, (1, y, at), LOCATIONS), plane)
        if dims == 3:
            plane = plane * load(slopes if axis == 2 else weights, (2, z, at), LOCATIONS)
        total += plane
    return total


@kernel
def _differentiate_tiles(
    operands: DotOperands,
    geometry: SamplingGeometry,
    out: Output,
    by_channels: Static,
    dims: Static,
    taps: Static,
    lanes: Static,
    form: Static,
    start: int,
    stop: int,
) -> None:
    """Fill tiles [start, stop) of [N or 1, dims, rows, columns] `out`."""
    images = operands.images
    grid, axes, sampling = geometry
    zero, index = zero_of(images), zero_of(axes)
    offsets, weights = local_array(index, (3, taps, TILE)), local_array(zero, (3, taps, TILE))
    points, slopes = local_array(zero, (3, TILE)), local_array(zero, (3, taps, TILE))
    dots, results = local_array(zero, (taps, taps, taps, TILE)), local_array(zero, (3, LOCATIONS))
    lookahead = local_array(index, (LOCATIONS,))
    for number in range(start, stop):
        tile = grid_index, row, first, length = tile_at(number, out.shape[2], out.shape[3])
        read_tile_points(grid, tile, out.shape[2], axes, sampling, points, lookahead, GRID, dims)
        edge_mask, fill_mask = place_tile(
            points, length, axes, sampling, (offsets, weights), dims, taps, not by_channels
        )
        clear(dots[: taps if dims == 3 else 1])
        for image in range(grid_index, len(images), len(out)):  # every image, if the grid is shared
            origin = image * images.strides[0] + lowest_address(axes, dims)
            _dot_products_for(by_channels)(
                operands, (image, row, first, length), origin,
                (offsets, edge_mask, fill_mask, lookahead), dots, dims, taps, lanes, form,
            )  # fmt: skip
        for at in range(0, length, LOCATIONS):
            gates = splat(zero, LOCATIONS) + 1
            for axis in range(dims):
                coordinate = load(points, (axis, at), LOCATIONS)
                size = load_scalar(axes, (axis, SIZE))
                rate, gate = place_slopes(coordinate, size, sampling, slopes, (axis, at), taps)
                store(results, (axis, 0), rate)
                gates = gates * gate
            for axis in range(dims):
                rate = load(results, (axis, 0), LOCATIONS) * gates
                total = _derivative(dots, weights, slopes, at, axis, dims, taps)
                # Where the rate is 0 the gradient is 0, even if a NaN fill made the total NaN.
                store(results, (axis, 0), where(rate == 0, 0, total * rate))
            target = tile_offset(out, (grid_index, row, first + at, 0), 0)
            write_locations(results, length - at, out, target, dims)

"""The gradient of `grid_sample`'s grid. A task owns some tiles, of every image that they serve.

Gradient times pixel is summed over the channels for each tap, and the slopes are applied once.
"""

import functools
from typing import TypeAlias

from cuvision._core.devices import new_result
from cuvision._core.dtypes import Array, compute_dtype
from cuvision._core.sampling import Sampling
from cuvision._core.tones import FILL, Tones, host_table
from cuvision._cpu.channel_taps import dot_taps
from cuvision._cpu.channels import TILE, read_tile, vector_form
from cuvision._cpu.grids import (
    GRID,
    Tile,
    in_long_rows,
    place_tile,
    prefetch_probes,
    read_tile_points,
    start_of,
    tile_at,
    tiles_in,
    write_locations,
)
from cuvision._cpu.jit import DenseInput, Input, Output, Static, chooser, inline, kernel
from cuvision._cpu.location_taps import FEW_CHANNELS, read_row, read_tap, spare_for_rows
from cuvision._cpu.memory import (
    clear,
    load,
    load_first,
    local_array,
    peek,
    prefetch,
    store,
    zero_of,
)
from cuvision._cpu.simd import Vector, fma, minimum, splat, where
from cuvision._cpu.taps import LOCATIONS, SIZE, describe_axes, lowest_address, place_slopes
from cuvision._cpu.threads import spread


def grid_sample_backward_grid(
    grads: Array, images: Array, grid: Array, sampling: Sampling, tones: Tones
) -> Array:
    """From [N, C, rows, columns] `grads`, with the grid's shape and the compute type."""
    (batch, channels), size = images.shape[:2], images.shape[2:]
    real = compute_dtype(images.dtype)
    gradient = new_result(grads, grid.shape, real)
    grid, grads = in_long_rows(grid, grads)
    out = gradient.reshape(-1, *grid.shape[1:]).transpose(0, 3, 1, 2)
    by_channels = channels > FEW_CHANNELS and images.strides[1] == images.itemsize
    spare = 0 if by_channels else spare_for_rows(images, sampling.taps)
    lanes, form = vector_form(images) if by_channels else (LOCATIONS, 0)
    work = functools.partial(
        _differentiate_tiles,
        grads, images, grid, describe_axes(size, images.strides[2:], spare), sampling,
        host_table(tones, channels, real), out, by_channels, len(size), sampling.taps, lanes, form,
    )  # fmt: skip
    reads = batch * grads.shape[2] * grads.shape[3] * sampling.taps ** len(size)
    spread(work, 0, len(out) * tiles_in(grads), reads * (0.3 * channels + 1))
    return gradient


# grad_output, the images, and the tones.
Operands: TypeAlias = tuple[Array, Array, Array]
# The table of offsets, what `place_tile` returned, and the probes.
Placed: TypeAlias = tuple[Array, int, int, Array]


@inline
def _dot_channels(
    operands: Operands,
    tile: Tile,
    origin: int,
    placed: Placed,
    dots: Array,
    dims: int,
    taps: int,
    lanes: int,
    form: int,
) -> None:
    """Add one image's sums over channels of gradient times pixel to [z, y, x, location] `dots`."""
    grads, images, tones = operands
    values = local_array(zero_of(dots), (TILE, lanes))
    for channel in range(0, grads.shape[1], lanes):
        count = minimum(grads.shape[1] - channel, lanes)
        read_tile(grads, start_of(grads, tile, channel), (tile[3], count), values, lanes)
        source = images, origin + channel * images.strides[1], (count, images.strides[1])
        fill = load_first(tones, (FILL, channel), count, lanes)
        for location in range(tile[3]):
            grad = load(values, (location, 0), lanes)
            dot_taps(source, (grad, fill), placed[0], location, dots, dims, taps, lanes, form)


@inline
def _dot_locations(
    operands: Operands,
    tile: Tile,
    origin: int,
    placed: Placed,
    dots: Array,
    dims: int,
    taps: int,
    lanes: int,
    form: int,
) -> None:
    """As `_dot_channels`, a plane at a time."""
    grads, images, tones = operands
    offsets, edges, blanks, probes = placed
    values = local_array(zero_of(dots), (LOCATIONS,))
    clear(values)
    for channel in range(grads.shape[1]):
        source, start = (
            (images, origin + channel * images.strides[1]),
            start_of(grads, tile, channel),
        )
        fill = splat(peek(tones, (FILL, channel)), LOCATIONS)
        for at in range(0, tile[3], LOCATIONS):
            if blanks >> at // LOCATIONS & 1:
                continue
            prefetch_probes(images, source[1], probes, at)
            prefetch(grads, start + (at + TILE) * grads.strides[3])
            if tile[3] - at >= LOCATIONS and grads.strides[3] == grads.itemsize:
                grad = load(grads, start + at * grads.itemsize, LOCATIONS)
            else:
                for lane in range(minimum(tile[3] - at, LOCATIONS)):
                    store(values, (lane,), peek(grads, start + (at + lane) * grads.strides[3]))
                grad = load(values, (0,), LOCATIONS)
            for z in range(taps if dims == 3 else 1):
                for y in range(taps):
                    if edges >> at // LOCATIONS & 1:
                        for x in range(taps):
                            pixels = read_tap(source, offsets, at, (z, y, x), fill, dims)
                            _add_product(dots, (z, y, x, at), pixels, grad)
                    else:
                        for x, pixels in enumerate(read_row(source, offsets, at, (z, y), taps)):
                            _add_product(dots, (z, y, x, at), pixels, grad)


@inline
def _add_product(dots: Array, at: tuple[int, int, int, int], pixels: Vector, grad: Vector) -> None:
    store(dots, at, fma(pixels, grad, load(dots, at, LOCATIONS)))


_dotter_for = chooser({0: _dot_locations, 1: _dot_channels})


@inline
def _derivative(
    dots: Array, weights: Array, slopes: Array, at: int, axis: int, dims: int, taps: int
) -> Vector:
    """The sum of `dots` under the weights, with slopes for those of one axis."""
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
    grads: Input,
    images: Input,
    grid: Input,
    axes: DenseInput,
    sampling: Sampling,
    tones: DenseInput,
    out: Output,
    by_channels: Static,
    dims: Static,
    taps: Static,
    lanes: Static,
    form: Static,
    start: int,
    stop: int,
) -> None:
    """Tiles [start, stop) of [N or 1, dims, rows, columns] `out`."""
    zero, index = zero_of(images), zero_of(axes)
    offsets, weights = local_array(index, (3, taps, TILE)), local_array(zero, (3, taps, TILE))
    points, slopes = local_array(zero, (3, TILE)), local_array(zero, (3, taps, TILE))
    dots, results = local_array(zero, (taps, taps, taps, TILE)), local_array(zero, (3, LOCATIONS))
    probes = local_array(index, (LOCATIONS,))
    for number in range(start, stop):
        tile = own, row, first, length = tile_at(number, out.shape[2], out.shape[3])
        read_tile_points(grid, tile, out.shape[2], axes, sampling, points, probes, GRID, dims)
        edges, blanks = place_tile(
            points, length, axes, sampling, (offsets, weights), dims, taps, not by_channels
        )
        clear(dots[: taps if dims == 3 else 1])
        for image in range(own, len(images), len(out)):  # a shared grid serves them all
            origin = image * images.strides[0] + lowest_address(axes, dims)
            _dotter_for(by_channels)(
                (grads, images, tones), (image, row, first, length), origin,
                (offsets, edges, blanks, probes), dots, dims, taps, lanes, form,
            )  # fmt: skip
        for at in range(0, length, LOCATIONS):
            gates = splat(zero, LOCATIONS) + 1
            for axis in range(dims):
                coordinate, size = load(points, (axis, at), LOCATIONS), peek(axes, (axis, SIZE))
                rate, gate = place_slopes(coordinate, size, sampling, slopes, (axis, at), taps)
                store(results, (axis, 0), rate)
                gates = gates * gate
            for axis in range(dims):
                rate = load(results, (axis, 0), LOCATIONS) * gates
                total = _derivative(dots, weights, slopes, at, axis, dims, taps)
                # A slope that is 0 by the geometry stays 0, even under a NaN fill.
                store(results, (axis, 0), where(rate == 0, 0, total * rate))
            target = start_of(out, (own, row, first + at, 0), 0)
            write_locations(results, length - at, out, target, dims)

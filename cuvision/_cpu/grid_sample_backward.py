"""The two gradients of `grid_sample`. Neither depends on how the work is shared among threads.

For the input's, a task owns a band of pixels of a vector of channels of one image, and adds the
locations into a channels-last slab in their order. For the grid's, it owns some tiles.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from cuvision._core.allocation import aligned_empty
from cuvision._core.dtypes import Array, compute_dtype
from cuvision._core.images import flat_planes, shape_of
from cuvision._core.sampling import Sampling
from cuvision._core.tones import FILL, Tones, host_table
from cuvision._cpu.channel_taps import add_taps, dot_taps
from cuvision._cpu.channels import TILE, lanes_for, read_tile, vector_form, write_tile
from cuvision._cpu.grids import (
    GRID,
    Tile,
    in_long_rows,
    place_tile,
    prefetch_probes,
    read_grid,
    read_tile_points,
    start_of,
    tile_at,
    tiles_in,
    write_locations,
)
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
from cuvision._cpu.location_taps import read_row, read_tap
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
from cuvision._cpu.simd import Vector, fma, greatest, least, maximum, minimum, splat, where
from cuvision._cpu.taps import (
    LOCATIONS,
    OUTSIDE,
    SIZE,
    STEP,
    describe_axes,
    lowest_address,
    place_slopes,
)
from cuvision._cpu.threads import share, spread, threads_for

_SLAB_BYTES = 1 << 19  # for each thread, unless the tiles reach across more than that
_ALL_SLABS_BYTES = 32 << 20  # beyond the gradient's own size
_MOST_BANDS = 256  # unless memory needs more: each band looks at every tile's span


class Part(NamedTuple):
    image: int
    channel: int  # the first
    first_pixel: int
    stop_pixel: int


def input_gradient(
    grads: Array,
    images: Array,
    grid: Array,
    sampling: Sampling,
    channels_last: bool,
    deterministic: bool,
) -> Array:
    """From [N, C, rows, columns] `grads`, in the caller's layout. The images are not read."""
    (batch, channels), size = images.shape[:2], images.shape[2:]
    dims, taps, pixels, real = len(size), sampling.taps, math.prod(size), compute_dtype(grads.dtype)
    gradient = aligned_empty(shape_of(images, channels_last), images.dtype)
    planes = flat_planes(gradient, channels_last)
    grid, grads = in_long_rows(grid, grads)
    axes = describe_axes(size, tuple(math.prod(size[axis + 1 :]) for axis in range(dims)))
    locations = batch * grads.shape[2] * grads.shape[3]
    threads = threads_for(locations * taps**dims * (0.2 * channels + 1) + 0.3 * images.size)

    lanes = lanes_for(channels)
    owners = list(itertools.product(range(batch), range(0, channels, lanes)))
    band = -(-pixels // (1 if threads == 1 else -(-2 * threads // len(owners))))
    pixel_bytes = lanes * real.itemsize
    spans = np.empty((0, 2), axes.dtype)
    if min(band, _SLAB_BYTES // pixel_bytes) < pixels:
        spans = np.empty((batch * tiles_in(grads), 2), axes.dtype)
        survey = functools.partial(_find_spans, grid, axes, sampling, spans, dims, taps)
        spread(survey, 0, len(spans), locations)
        # A tile is placed once for each band that it reaches.
        reach = int(np.maximum(spans[:, 1] - spans[:, 0], 0).mean())
        band = min(band, max(_SLAB_BYTES // pixel_bytes, 8 * reach, pixels // _MOST_BANDS))
        band = min(band, (_ALL_SLABS_BYTES + images.size * real.itemsize) // threads // pixel_bytes)
    parts = [
        Part(image, channel, first, min(first + band, pixels))
        for image, channel in owners
        for first in range(0, pixels, band)
    ]

    def worker(mine: Iterator[Part]) -> None:
        slab = aligned_empty((band, lanes), real)
        for part in mine:
            _add_tiles(grads, grid, axes, sampling, spans, part, slab, planes, dims, taps, lanes)

    share(worker, parts, threads)
    return gradient


@kernel
def _find_spans(
    grid: Input,
    axes: DenseInput,
    sampling: Sampling,
    spans: DenseOutput,
    dims: Static,
    taps: Static,
    start: int,
    stop: int,
) -> None:
    """For each tile, a first pixel and a last that its taps lie between."""
    zero, index = zero_of(grid), zero_of(axes)
    tables = local_array(index, (3, taps, TILE)), local_array(zero, (3, taps, TILE))
    points = local_array(zero, (3, TILE))
    for number in range(start, stop):
        tile = tile_at(number, grid.shape[1], grid.shape[2])
        read_grid(grid, tile, 1, points, dims)
        place_tile(points, tile[3], axes, sampling, tables, dims, taps, False)
        first = last = 0
        for axis in range(dims):
            end = peek(axes, (axis, SIZE)) * peek(axes, (axis, STEP))
            low, high = splat(index, LOCATIONS) + end, splat(index, LOCATIONS)
            for tap in range(taps):
                for at in range(0, tile[3], LOCATIONS):
                    offsets = load(tables[0], (axis, tap, at), LOCATIONS)
                    low = minimum(where(offsets == OUTSIDE, end, offsets), low)
                    high = maximum(offsets, high)
            first, last = first + least(low), last + greatest(high)
        store(spans, (number, 0), first)
        store(spans, (number, 1), last)


@kernel
def _add_tiles(
    grads: Input,
    grid: Input,
    axes: DenseInput,
    sampling: Sampling,
    spans: DenseInput,
    part: Part,
    slab: DenseOutput,
    planes: Output,
    dims: Static,
    taps: Static,
    lanes: Static,
) -> None:
    """Write one part of [N, C, pixels] `planes`. With no `spans`, any tile may reach it."""
    zero, index = zero_of(slab), zero_of(axes)
    tables = local_array(index, (3, taps, TILE)), local_array(zero, (3, taps, TILE))
    points, values = local_array(zero, (3, TILE)), local_array(zero, (TILE, lanes))
    _, channels, rows, columns = grads.shape
    count, pixels = minimum(channels - part.channel, lanes), (part.first_pixel, part.stop_pixel)
    tiles = rows * ((columns + TILE - 1) // TILE)
    clear(slab)
    clear(values)  # stale bits in the spare lanes could be denormals, which are slow
    for number in range(part.image * tiles, (part.image + 1) * tiles):
        if len(spans) and (
            peek(spans, (number, 0)) >= part.stop_pixel
            or peek(spans, (number, 1)) < part.first_pixel
        ):
            continue
        tile = tile_at(number, rows, columns)
        read_grid(grid, tile, 1, points, dims)
        place_tile(points, tile[3], axes, sampling, tables, dims, taps, False)
        read_tile(grads, start_of(grads, tile, part.channel), (tile[3], count), values, lanes)
        for location in range(tile[3]):
            grad = load(values, (location, 0), lanes)
            add_taps(grad, tables, location, slab, pixels, dims, taps, lanes)
    at = part.image * planes.strides[0] + part.channel * planes.strides[1]
    at += part.first_pixel * planes.strides[2]
    write_tile(slab, (part.stop_pixel - part.first_pixel, count), planes, at, lanes)


def grid_gradient(
    grads: Array, images: Array, grid: Array, sampling: Sampling, tones: Tones
) -> Array:
    """From [N, C, rows, columns] `grads`, with the grid's shape and the compute type."""
    (batch, channels), size = images.shape[:2], images.shape[2:]
    real = compute_dtype(images.dtype)
    gradient = aligned_empty(grid.shape, real)
    grid, grads = in_long_rows(grid, grads)
    out = gradient.reshape(-1, *grid.shape[1:]).transpose(0, 3, 1, 2)
    by_channels = channels > 4 and images.strides[1] == images.itemsize
    spare = 0 if by_channels or images.strides[-1] == images.itemsize else size[-1]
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
            for axis in range(dims):
                coordinate, size = load(points, (axis, at), LOCATIONS), peek(axes, (axis, SIZE))
                rate = place_slopes(coordinate, size, sampling, slopes, (axis, at), taps)
                total = _derivative(dots, weights, slopes, at, axis, dims, taps)
                store(results, (axis, 0), total * rate)
            if blanks >> at // LOCATIONS & 1:
                clear(results)
            target = start_of(out, (own, row, first + at, 0), 0)
            write_locations(results, length - at, out, target, dims)

"""The gradient of `grid_sample`'s input.

A task owns a band of pixels of a vector of channels, and adds the locations into a channels-last
slab in their order. So the bits do not depend on the threads.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cuvision._core.allocation import aligned_empty
from cuvision._core.devices import new_result
from cuvision._core.dtypes import Array, compute_dtype
from cuvision._core.images import flat_planes, shape_of
from cuvision._core.sampling import Sampling
from cuvision._cpu.channel_taps import add_taps
from cuvision._cpu.channels import ALL_SLABS_BYTES, TILE, lanes_for, read_tile, write_tile
from cuvision._cpu.grids import in_long_rows, place_tile, read_grid, start_of, tile_at, tiles_in
from cuvision._cpu.jit import DenseInput, DenseOutput, Input, Output, Static, kernel
from cuvision._cpu.memory import clear, load, local_array, peek, store, zero_of
from cuvision._cpu.simd import greatest, least, maximum, minimum, splat, where
from cuvision._cpu.taps import LOCATIONS, OUTSIDE, SIZE, STEP, describe_axes
from cuvision._cpu.threads import share, spread, threads_for

_SLAB_BYTES = 1 << 19  # for each thread, unless the tiles reach across more than that
_LEAST_PART_COST = 50_000  # nanoseconds: small images go several to a call
_MOST_BANDS = 256  # unless memory needs more: each band looks at every tile's span


class Part(NamedTuple):
    first_image: int
    stop_image: int
    channel: int  # the first
    first_pixel: int
    stop_pixel: int


def grid_sample_backward_input(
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
    gradient = new_result(grads, shape_of(images, channels_last), images.dtype)
    planes = flat_planes(gradient, channels_last)
    grid, grads = in_long_rows(grid, grads)
    axes = describe_axes(size, tuple(math.prod(size[axis + 1 :]) for axis in range(dims)))
    locations = batch * grads.shape[2] * grads.shape[3]
    cost = locations * taps**dims * (0.2 * channels + 1) + 0.3 * images.size
    threads = threads_for(cost)

    lanes = lanes_for(channels)
    together = max(int(batch * _LEAST_PART_COST / cost), 1)
    owners = list(itertools.product(range(0, batch, together), range(0, channels, lanes)))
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
        band = min(band, (ALL_SLABS_BYTES + images.size * real.itemsize) // threads // pixel_bytes)
    parts = [
        Part(image, min(image + together, batch), channel, first, min(first + band, pixels))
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
    clear(values)  # stale bits in the spare lanes could be denormals, which are slow
    for image in range(part.first_image, part.stop_image):
        clear(slab)
        for number in range(image * tiles, (image + 1) * tiles):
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
        at = image * planes.strides[0] + part.channel * planes.strides[1]
        at += part.first_pixel * planes.strides[2]
        write_tile(slab, (part.stop_pixel - part.first_pixel, count), planes, at, lanes)

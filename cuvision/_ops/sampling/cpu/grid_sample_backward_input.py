"""The gradient of `grid_sample`'s input.

A task owns a band of pixels for one vector of channels. It adds the locations into a channels-last
slab in their order, so the result does not depend on the number of threads.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cuvision._core.allocation import aligned_empty
from cuvision._core.devices import new_result
from cuvision._core.dtypes import Array, compute_dtype_for
from cuvision._core.images import flat_nchw, shape_of
from cuvision._cpu.channel_vectors import (
    ALL_SLABS_BYTES,
    TILE,
    lanes_for_channels,
    read_tile,
    write_tile,
)
from cuvision._cpu.jit import DenseInput, DenseOutput, Input, Output, Static, kernel
from cuvision._cpu.simd.memory import clear, load, load_scalar, local_array, store, zero_of
from cuvision._cpu.simd.vectors import lane_max, lane_min, maximum, minimum, splat, where
from cuvision._cpu.threads import Piece, parallel_for, pieces, run_tasks, threads_for
from cuvision._ops.sampling.cpu.channel_taps import add_taps
from cuvision._ops.sampling.cpu.grids import (
    SamplingGeometry,
    join_short_rows,
    place_tile,
    read_grid,
    tile_at,
    tile_offset,
    tiles_per_image,
)
from cuvision._ops.sampling.cpu.taps import LOCATIONS, OUTSIDE, SIZE, STEP, describe_axes
from cuvision._ops.sampling.modes import Sampling

_SLAB_BYTES = 1 << 19  # for each thread; a slab is larger if the tiles' spans are long
_MIN_TASK_COST = 50_000  # nanoseconds; small images are grouped until a task costs this much
_MAX_BANDS = 256  # since each band tests every tile's span; the memory limit may force more


class BandTask(NamedTuple):
    """The part of the gradient that one task writes."""

    first_image: int
    stop_image: int
    channel: int  # the first of a vector of channels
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
    """The gradient, in the caller's layout.

    `grads` is [N, C, rows, columns]. Only the shape and dtype of `images` are used.
    """
    (batch, channels), size = images.shape[:2], images.shape[2:]
    dims, taps, pixels = len(size), sampling.taps, math.prod(size)
    compute_dtype = compute_dtype_for(grads.dtype)
    gradient = new_result(grads, shape_of(images, channels_last), images.dtype)
    planes = flat_nchw(gradient, channels_last)
    grid, grads = join_short_rows(grid, grads)
    axes = describe_axes(size, tuple(math.prod(size[axis + 1 :]) for axis in range(dims)))
    geometry = SamplingGeometry(grid, axes, sampling)
    locations = batch * grads.shape[2] * grads.shape[3]
    cost = locations * taps**dims * (0.2 * channels + 1) + 0.3 * images.size
    threads = threads_for(cost)

    lanes = lanes_for_channels(channels)
    images_per_task = max(int(batch * _MIN_TASK_COST / cost), 1)
    image_channel_starts = list(
        itertools.product(range(0, batch, images_per_task), range(0, channels, lanes))
    )
    band = -(-pixels // (1 if threads == 1 else -(-2 * threads // len(image_channel_starts))))
    image_cost = locations / batch * taps**dims * (0.2 * lanes + 1)
    pixel_bytes = lanes * compute_dtype.itemsize
    spans = np.empty((0, 2), axes.dtype)
    if min(band, _SLAB_BYTES // pixel_bytes) < pixels:
        spans = np.empty((batch * tiles_per_image(grads), 2), axes.dtype)
        find_spans = functools.partial(_find_spans, geometry, spans, dims, taps)
        parallel_for(find_spans, 0, len(spans), locations)
        # A tile's taps are placed again for each band that it reaches, so keep bands much longer
        # than the mean span.
        mean_span = int(np.maximum(spans[:, 1] - spans[:, 0], 0).mean())
        band = min(band, max(_SLAB_BYTES // pixel_bytes, 8 * mean_span, pixels // _MAX_BANDS))
        band = min(
            band, (ALL_SLABS_BYTES + images.size * compute_dtype.itemsize) // threads // pixel_bytes
        )
    tasks = [
        BandTask(
            image, min(image + images_per_task, batch), channel, first, min(first + band, pixels)
        )
        for image, channel in image_channel_starts
        for first in range(0, pixels, band)
    ]

    def worker(queue: Iterator[BandTask]) -> None:
        slab = aligned_empty((band, lanes), compute_dtype)
        for task in queue:
            # Only a task of one image can cost enough to have several pieces.
            for piece in pieces(
                0, tiles_per_image(grads), image_cost if images_per_task == 1 else 0
            ):
                _add_tiles(grads, geometry, spans, task, piece, slab, planes, dims, taps, lanes)

    run_tasks(worker, tasks, threads)
    return gradient


@kernel
def _find_spans(
    geometry: SamplingGeometry,
    spans: DenseOutput,
    dims: Static,
    taps: Static,
    start: int,
    stop: int,
) -> None:
    """For each tile in [start, stop), find its span: a first and last pixel that bound its taps."""
    grid, axes, sampling = geometry
    zero, index = zero_of(grid), zero_of(axes)
    tables = local_array(index, (3, taps, TILE)), local_array(zero, (3, taps, TILE))
    points = local_array(zero, (3, TILE))
    for number in range(start, stop):
        tile = tile_at(number, grid.shape[1], grid.shape[2])
        read_grid(grid, tile, 1, points, dims)
        place_tile(points, tile[3], axes, sampling, tables, dims, taps, False)
        first = last = 0
        for axis in range(dims):
            end = load_scalar(axes, (axis, SIZE)) * load_scalar(axes, (axis, STEP))
            low, high = splat(index, LOCATIONS) + end, splat(index, LOCATIONS)
            for tap in range(taps):
                for at in range(0, tile[3], LOCATIONS):
                    offsets = load(tables[0], (axis, tap, at), LOCATIONS)
                    low = minimum(where(offsets == OUTSIDE, end, offsets), low)
                    high = maximum(offsets, high)
            first, last = first + lane_min(low), last + lane_max(high)
        store(spans, (number, 0), first)
        store(spans, (number, 1), last)


@kernel
def _add_tiles(
    grads: Input,
    geometry: SamplingGeometry,
    spans: DenseInput,
    task: BandTask,
    piece: Piece,
    slab: DenseOutput,
    planes: Output,
    dims: Static,
    taps: Static,
    lanes: Static,
) -> None:
    """Add a piece of each image's tiles to `slab`. The last writes it to [N, C, pixels] `planes`.

    `spans` bounds the first and last pixel that each tile touches. Tiles that miss the band are
    skipped. If `spans` is empty, every tile is processed.
    """
    grid, axes, sampling = geometry
    zero, index = zero_of(slab), zero_of(axes)
    tables = local_array(index, (3, taps, TILE)), local_array(zero, (3, taps, TILE))
    points, values = local_array(zero, (3, TILE)), local_array(zero, (TILE, lanes))
    _, channels, rows, columns = grads.shape
    count, pixels = minimum(channels - task.channel, lanes), (task.first_pixel, task.stop_pixel)
    tiles = rows * ((columns + TILE - 1) // TILE)
    clear(values)  # stale bits in the spare lanes could be denormals, which are slow
    for image in range(task.first_image, task.stop_image):
        if piece.is_first:
            clear(slab)
        for number in range(image * tiles + piece.start, image * tiles + piece.stop):
            if len(spans) and (
                load_scalar(spans, (number, 0)) >= task.stop_pixel
                or load_scalar(spans, (number, 1)) < task.first_pixel
            ):
                continue
            tile = tile_at(number, rows, columns)
            read_grid(grid, tile, 1, points, dims)
            place_tile(points, tile[3], axes, sampling, tables, dims, taps, False)
            read_tile(
                grads, tile_offset(grads, tile, task.channel), (tile[3], count), values, lanes
            )
            for location in range(tile[3]):
                grad = load(values, (location, 0), lanes)
                add_taps(grad, tables, location, slab, pixels, dims, taps, lanes)
        at = image * planes.strides[0] + task.channel * planes.strides[1]
        at += task.first_pixel * planes.strides[2]
        if piece.is_last:
            write_tile(slab, (task.stop_pixel - task.first_pixel, count), planes, at, lanes)
